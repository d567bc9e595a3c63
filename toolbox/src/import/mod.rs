//! Takes over from another receiver: the IDs that it processed, and its rows.

mod lines;
mod outcomes;

use std::hash::{BuildHasher, RandomState};
use std::path::Path;

use anyhow::Result;
use hookgate_core::config::SourceConfig;
use hookgate_core::envelope::{Action, Operation};
use hookgate_store::queries::waiting_rows;
use lines::{each_line, event_id, snapshot};
use outcomes::Outcomes;

use crate::outbox::{Outbox, RunOptions};
use crate::report::Report;
use crate::{Toolbox, now_us};

pub struct Import<'a> {
    pub event_ids: Option<&'a Path>,
    pub records: Option<&'a Path>,
    /// Each record replaces its row, whatever their versions.
    pub force: bool,
}

/// Gives the records' lines their operation IDs. A copy gives the same IDs to the same lines.
#[derive(Clone)]
struct LineIds {
    /// Only for a forced import, whose lines take effect however often they have been sent.
    run: Option<String>,
    lines: u64,
}

impl LineIds {
    fn new(force: bool) -> Self {
        let run = force.then(|| RandomState::new().hash_one(now_us()).to_string());
        Self { run, lines: 0 }
    }

    fn next(&mut self, line: &str) -> String {
        self.lines += 1;
        match &self.run {
            Some(run) => Operation::id("import", &[run, &self.lines.to_string()]),
            None => Operation::id("import", &[line]),
        }
    }
}

impl Toolbox {
    /// Checks both files to their ends before it sends anything.
    pub async fn import(
        &self,
        source: &SourceConfig,
        Import { event_ids, records, force }: Import<'_>,
        options: RunOptions,
    ) -> Result<Report> {
        let mut outbox = Outbox::new(self, source, "import", options)?;
        let (mut id_lines, mut record_lines) = (0, 0);
        each_line(event_ids, async |line| event_id(line).map(|_| id_lines += 1)).await?;
        each_line(records, async |line| {
            outbox.progress(|| format!("checked {record_lines} records"));
            snapshot(source, line, outbox.bare_event("")).map(|_| record_lines += 1)
        })
        .await?;
        outbox.report.count("event_ids", id_lines);
        outbox.report.count("records", record_lines);

        let mut done = 0;
        let mut progress = |outbox: &mut Outbox<'_>| {
            done += 1;
            outbox.progress(|| format!("{done} of {} lines", id_lines + record_lines));
        };
        each_line(event_ids, async |line| {
            progress(&mut outbox);
            outbox.remember(line).await
        })
        .await?;
        if record_lines == 0 {
            return outbox.finish().await;
        }
        outbox.drain().await?;
        let ids_sent = outbox.report.counts["sent"];

        // A dry run asks nothing of Kafka.
        let before = if options.dry_run { Vec::new() } else { self.raw_spans(&[source])? };
        let mut ids = LineIds::new(force);
        let mut same_ids = ids.clone();
        each_line(records, async |line| {
            progress(&mut outbox);
            let id = ids.next(line);
            let (event, body) = snapshot(source, line, outbox.bare_event(&id))?;
            let action = if force { Action::Force } else { Action::Offer };
            outbox.send_as(id, action, event, body.into()).await
        })
        .await?;
        if !outbox.settle().await? {
            return Ok(outbox.report);
        }

        let sent = outbox.report.counts["sent"] - ids_sent;
        if sent > 0 {
            // The file is read once more, since the IDs of millions of lines would fill the memory.
            let mut outcomes = Outcomes::new(&self.db, &source.name, &before);
            each_line(records, async |line| {
                outbox.progress(|| format!("counted {} of {record_lines} records", same_ids.lines));
                outcomes.add(same_ids.next(line)).await
            })
            .await?;
            outcomes.report(sent, &mut outbox.report).await?;
        }
        self.report_waiting_rows(source, &mut outbox.report).await?;
        Ok(outbox.report)
    }

    async fn report_waiting_rows(&self, source: &SourceConfig, report: &mut Report) -> Result<()> {
        let name = &source.name;
        if let Some(total) = waiting_rows::totals(&self.db, &[name]).await?.remove(name) {
            report.count("waiting_rows", total.count as u64);
            report.notes.push(format!(
                "Some rows of {name} wait for other rows, and are written when those allow it. \
                 `hookgate waiting --source {name}` says what for."
            ));
        }
        Ok(())
    }
}
