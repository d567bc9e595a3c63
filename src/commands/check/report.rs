//! The lines that `hookgate check` prints, and the exit code that they add up to.

use std::fmt::Display;
use std::process::ExitCode;

use hookgate_consumer::Failure;
use hookgate_core::config::ConfigError;

const NEEDS_MENDING: u8 = 1;
const NO_ANSWER: u8 = 3;

#[derive(Default)]
pub struct Report {
    is_offline: bool,
    faults: usize,
    silences: usize,
}

impl Report {
    pub fn new(is_offline: bool) -> Self {
        Self { is_offline, ..Self::default() }
    }

    pub fn ok(&self, subject: &str) {
        println!("ok       {subject}");
    }

    /// For what is not wrong, but not proved right either.
    pub fn note(&self, subject: &str, text: impl Display) {
        println!("note     {subject}: {text}");
    }

    pub fn fault(&mut self, subject: &str, cause: impl Display) {
        self.faults += 1;
        println!("FAILED   {subject}: {cause}");
    }

    pub fn setting<T>(&mut self, subject: &str, result: Result<T, ConfigError>) -> Option<T> {
        match &result {
            Ok(_) => self.ok(subject),
            Err(error) if error.is_absence && self.is_offline => {
                self.note(subject, format_args!("not checked further: {error}"));
            }
            Err(error) => self.fault(subject, error),
        }
        result.ok()
    }

    /// Prints only a failure. `advice` says how to mend one that does not say so itself.
    pub fn attempt<T>(
        &mut self,
        subject: &str,
        result: Result<T, impl Into<Failure>>,
        advice: &str,
    ) -> Option<T> {
        let failure = match result {
            Ok(value) => return Some(value),
            Err(failure) => failure.into(),
        };
        if let Failure::Deployment(_) | Failure::NewerSchema = failure {
            self.fault(subject, failure);
        } else {
            self.silences += 1;
            println!("SILENT   {subject}: {failure}");
        }
        if !advice.is_empty() {
            println!("         {advice}");
        }
        None
    }

    pub fn finish(self) -> ExitCode {
        match (self.faults, self.silences) {
            (0, 0) => ExitCode::SUCCESS,
            (0, _) => NO_ANSWER.into(),
            _ => NEEDS_MENDING.into(),
        }
    }
}
