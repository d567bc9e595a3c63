//! What must hold while a source is held up: the others go on, and `status` says why.

use super::{Breach, Checker};
use crate::workload::Source;

/// How `hookgate status` ended.
pub struct Status {
    pub exit_code: Option<i32>,
    pub output: String,
}

impl Status {
    /// Whether it fails, and names the Postgres backend.
    pub fn blames(&self, pid: i32) -> bool {
        let mut words = self.output.split(|letter: char| !letter.is_ascii_alphanumeric());
        self.exit_code == Some(1) && words.any(|word| word == pid.to_string())
    }
}

impl Checker {
    /// `status` is the last answer, if any came, while the backend `holder` held up a source.
    pub fn judge_status(&mut self, status: Option<&Status>, holder: i32) {
        let case = match status {
            Some(status) if status.blames(holder) => return,
            Some(Status { exit_code, output }) => format!("exit code {exit_code:?} and {output:?}"),
            None => "no answer".into(),
        };
        self.findings.add(Breach::Wrong, "status", format_args!("{case}, for a lock of {holder}"));
    }

    pub fn saw_stall(&mut self, source: Source, fault: &str) {
        let case = format_args!("{} standing still during {fault}", source.name());
        self.findings.add(Breach::Wrong, "isolation", case);
    }
}
