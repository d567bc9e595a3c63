//! Erases a record for good.

use anyhow::{Context, Result, bail};
use hookgate_core::config::SourceConfig;
use hookgate_core::envelope::{Action, Envelope, Operation};
use hookgate_core::record::Record;
use hookgate_kafka::SEGMENT;

use crate::outbox::{Outbox, RunOptions};
use crate::report::Report;
use crate::waiting::WaitingRow;
use crate::{Toolbox, now_us, records, timestamp};

impl Toolbox {
    /// `text` is the record's key, or an ID that one record alone has. `unseen` allows a key of
    /// which nothing is known.
    pub async fn erase(
        &self,
        source: &SourceConfig,
        text: &str,
        unseen: bool,
        options: RunOptions,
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

        let mut outbox = Outbox::new(self, source, "erase", options)?;
        let id = Operation::id("erase", &[&key]);
        let mut event = Envelope { record: Some(record.clone()), ..outbox.bare_event(&id) };
        if let Some(row) = row {
            // Tables choose their records by event type, and a restored database may lack the row
            // that has it.
            event.event_type = row.event_type.into();
        }
        outbox.send(&[&key], Action::Erase, event, Vec::new()).await?;
        let is_applied = outbox.settle().await?;

        let mut report = outbox.report;
        if is_applied {
            self.report_rows_left(source, &record, &mut report).await?;
        }
        // Counted from now: a duplicate may have just arrived, and the ledger would not show it.
        let gone = timestamp(now_us() + (source.retention + SEGMENT).as_micros() as i64);
        report.notes.push(format!(
            "Kafka's retention and compaction remove the last bytes of {key} by {}, unless more \
             of its events arrive.",
            gone.strftime("%F %R UTC")
        ));
        Ok(report)
    }

    /// Says which mapped tables still have the erased record's row, and why.
    async fn report_rows_left(
        &self,
        source: &SourceConfig,
        record: &Record<'_>,
        report: &mut Report,
    ) -> Result<()> {
        for WaitingRow { table, awaits, .. } in self.waiting_rows_of(source, record).await? {
            report.complete = false;
            report.count("waiting_rows", 1);
            report.notes.push(format!(
                "The record's row is still in {table}. Its removal waits for {awaits}, and then \
                 happens by itself."
            ));
        }
        let letters = self.letters_of_record(source, &record.key, 1000).await?;
        let why = "A table refused to delete the record's row. Mend the reason that \
                   `hookgate dead-letters list` gives, and redrive that letter.";
        report.fall_short("tables_refusing", letters.len() as u64, why);
        Ok(())
    }
}
