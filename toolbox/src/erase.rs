//! Erases a record for good.

use anyhow::{Context, Result, bail};
use hookgate_core::config::SourceConfig;
use hookgate_core::envelope::Envelope;
use hookgate_core::envelope::{Action, Operation};
use hookgate_kafka::SEGMENT;

use crate::dead_letters::Filter;
use crate::outbox::Outbox;
use crate::{Manner, Report, Toolbox, now_us, records, timestamp};

impl Toolbox {
    /// `text` is the record's key, or an ID that one record alone has. `unseen` allows a key of
    /// which nothing is known.
    pub async fn erase(
        &self,
        source: &SourceConfig,
        text: &str,
        unseen: bool,
        manner: Manner,
    ) -> Result<Report> {
        let record = match &self.find_records(source, text).await?[..] {
            [record] => record.clone(),
            [] if unseen => records::of_key(source, text)
                .with_context(|| format!("{text:?} is no record key of this source"))?,
            [] => bail!(
                "{} has no record {text:?}. To bar that key anyway, add --unseen",
                source.name
            ),
            several => {
                let keys: Vec<_> = several.iter().map(|record| &record.key).collect();
                bail!("several records have that ID; give one of their keys: {keys:?}")
            }
        };
        let row = self.row(source, &record).await?;
        let key = record.key.to_string();

        let mut outbox = Outbox::new(self, source, "erase", manner)?;
        let id = Operation::id("erase", &[&key]);
        let mut event = Envelope { record: Some(record), ..outbox.bare_event(&id) };
        if let Some(row) = row {
            // It says which tables may hold the record, even to a database that has lost the row.
            event.event_type = row.event_type.into();
        }
        outbox.send(&[&key], Action::Erase, event, Vec::new()).await?;
        let is_applied = outbox.settle().await?;

        let mut report = outbox.report;
        let filter = Filter {
            source: Some(source.name.clone()),
            record: Some(key.clone()),
            ..Filter::default()
        };
        let letters = self.dead_letters(&filter, 1000).await?;
        if is_applied {
            let why = "A table refused to delete the record's row. Mend the reason that \
                       `hookgate dead-letters list` gives, and redrive that letter.";
            report.fall_short("tables_refusing", letters.len() as u64, why);
        }
        // Duplicates are in no ledger, so the last bytes may be from just now.
        let gone = timestamp(now_us() + (source.retention + SEGMENT).as_micros() as i64);
        report.notes.push(format!(
            "Kafka's retention and compaction remove the last bytes of {key} by {}, unless more \
             of its events arrive.",
            gone.strftime("%F %R UTC")
        ));
        Ok(report)
    }
}
