//! `hookgate dead-letters`

use std::process::ExitCode;

use anyhow::{Result, ensure};
use hookgate_core::envelope::Step;
use hookgate_toolbox::dead_letters::{Filter, WholeLetter};

use crate::config_file::ConfigFile;
use crate::operator::page::{Page, or_dash, time};
use crate::operator::{self, Change, Output};

#[derive(clap::Subcommand)]
pub enum Args {
    /// List them, newest first
    List {
        /// Only this source
        #[arg(long)]
        source: Option<String>,
        #[command(flatten)]
        which: Which,
        #[arg(long, default_value_t = 50)]
        limit: u32,
        #[command(flatten)]
        output: Output,
    },
    /// Show one, with its headers and body
    Show {
        letter: i64,
        #[command(flatten)]
        output: Output,
    },
    /// Run the step that failed again, and no other
    Redrive(Chosen),
    /// Remove them without running anything
    Discard(Chosen),
}

#[derive(clap::Args)]
pub struct Chosen {
    #[command(flatten)]
    which: Which,
    /// Every letter of the source
    #[arg(long, conflicts_with = "Which")]
    all: bool,
    #[command(flatten)]
    change: Change,
}

#[derive(clap::Args, Default, PartialEq)]
pub struct Which {
    /// Their numbers
    letters: Vec<i64>,
    /// parse, record, fetch, table:NAME, sql:NAME or handler:NAME
    #[arg(long)]
    step: Option<Step>,
    /// An event's ID
    #[arg(long)]
    event: Option<String>,
    /// A record's key
    #[arg(long)]
    record: Option<String>,
    /// A part of the reason
    #[arg(long)]
    reason: Option<String>,
    /// Failed at or after: a time, or a length like 2h
    #[arg(long, value_name = "TIME", value_parser = operator::moment)]
    since: Option<i64>,
    /// Failed before
    #[arg(long, value_name = "TIME", value_parser = operator::moment)]
    until: Option<i64>,
}

impl Which {
    fn filter(self, source: Option<String>) -> Filter {
        let Self { letters: ids, step, event, record, reason, since, until } = self;
        Filter { ids, source, step, event, record, reason, since_us: since, until_us: until }
    }
}

impl Chosen {
    fn split(self) -> Result<(Filter, Change)> {
        ensure!(self.all || self.which != Which::default(), "give letters, a filter or --all");
        Ok((self.which.filter(None), self.change))
    }
}

pub async fn run(args: Args, config: &ConfigFile) -> Result<ExitCode> {
    match args {
        Args::List { source, which, limit, output } => {
            let toolbox = operator::open(config).await?;
            operator::sources(&toolbox.config, source.as_deref())?;
            let letters = toolbox.dead_letters(&which.filter(source), limit.into()).await?;
            output.print(&letters, |page, letters| {
                page.letters(letters);
                if letters.is_empty() {
                    page.line("No dead letter matches.");
                } else if letters.len() == limit as usize {
                    page.line("There may be more; a higher --limit shows them.");
                }
            })?;
            Ok(ExitCode::SUCCESS)
        }
        Args::Show { letter, output } => {
            let found = operator::open(config).await?.dead_letter(letter).await?;
            output.print(&found, |page, found| match found {
                Some(whole) => show(page, whole),
                None => page.line(&format!("There is no dead letter {letter}.")),
            })?;
            Ok(operator::verdict(found.is_some()))
        }
        Args::Redrive(chosen) => {
            let (filter, change) = chosen.split()?;
            change
                .run(config, async |it, source, options| it.redrive(source, &filter, options).await)
                .await
        }
        Args::Discard(chosen) => {
            let (filter, change) = chosen.split()?;
            change
                .run(config, async |it, source, options| it.discard(source, &filter, options).await)
                .await
        }
    }
}

fn show(page: &mut Page, WholeLetter { letter, headers, body }: &WholeLetter) {
    page.fields([
        ("letter", letter.id.to_string()),
        ("source", letter.source.clone()),
        ("event", letter.event_id.clone()),
        ("record", or_dash(letter.record_key.as_ref())),
        ("step", letter.step.to_string()),
        ("failed", time(letter.failed_at)),
        ("reason", letter.reason.clone()),
    ]);
    page.table(
        ["HEADER", "VALUE"],
        headers.iter().map(|(name, value)| [name, value].map(Into::into)),
    );
    page.line("");
    page.block("Body:", body);
}
