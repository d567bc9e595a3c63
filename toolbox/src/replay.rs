//! Calls one handler again for the events of a time range.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use hookgate_core::config::SourceConfig;
use hookgate_core::envelope::{Action, header};
use hookgate_core::source::Glob;
use hookgate_kafka::{Reader, Scan, Topic};

use crate::messages::{self, TopicMessage};
use crate::outbox::{Outbox, RunOptions};
use crate::report::Report;
use crate::{Toolbox, now_us};

/// How far a consumer's clock may be behind an edge's.
const CLOCK_SKEW_US: i64 = 600_000_000;

pub struct Replay {
    pub handler: String,
    /// When the events were received, in Unix microseconds.
    pub received_us: Range<i64>,
    pub event_type: Option<Glob>,
    /// Each event is replayed once for a label, under an idempotency key that is made with it.
    pub label: String,
}

impl Toolbox {
    pub async fn replay(
        &self,
        source: &SourceConfig,
        Replay { handler: name, received_us, event_type, label }: Replay,
        options: RunOptions,
    ) -> Result<Report> {
        let handlers = &source.work.handlers;
        let handler = handlers.iter().find(|handler| handler.name == name).with_context(|| {
            let names: Vec<_> = handlers.iter().map(|handler| &handler.name).collect();
            format!("the source {} has no handler {name:?}, only {names:?}", source.name)
        })?;
        ensure!(!received_us.is_empty(), "--since must be before --until");
        ensure!(
            (1..=64).contains(&label.len()) && label.bytes().all(|byte| byte.is_ascii_graphic()),
            "a label is 1 to 64 ASCII characters without spaces"
        );

        // `.events` has each event once. It is read to its end, since an event may be published long
        // after it was received.
        let partitions =
            messages::partitions(self.topics(source), &*self.spreads()?, Topic::Events)?;
        let spans =
            messages::spans_since(&self.reader, &partitions, received_us.start - CLOCK_SKEW_US)?;

        let mut outbox = Outbox::new(self, source, "replay", options)?;
        let reader = Reader::committed_to_the_end(&self.kafka)?;
        let (mut scan, mut read) = (Scan::new(&reader, &spans)?, 0);
        while let Some(TopicMessage { mut envelope, outcome, body, .. }) =
            TopicMessage::next_of(&mut scan)?
        {
            read += 1;
            outbox.progress(|| format!("read {read} of at most {} events", scan.length));
            if received_us.contains(&envelope.received_us)
                && outcome.is_some_and(|outcome| handler.takes(&envelope, outcome))
                && event_type.as_ref().is_none_or(|glob| glob.matches(&envelope.event_type))
            {
                envelope.kept.push((header::REPLAY.into(), label.clone().into()));
                let (id, action) =
                    (envelope.event_id.to_string(), Action::Replay { handler: name.clone() });
                outbox.send(&[&name, &label, &id], action, envelope, body).await?;
            }
        }
        drop(scan);
        let mut report = outbox.finish().await?;
        if report.counts["already_done"] > 0 {
            report.notes.push(format!(
                "Some were replayed under the label {label} before. Another --label replays them again."
            ));
        } else if report.counts["sent"] == 0 {
            report.complete = false;
            report.notes.push("That range has no event that the handler takes.".into());
        }
        if received_us.start < now_us() - source.retention.as_micros() as i64 {
            report
                .notes
                .push("The range starts before the retention; older events are gone.".into());
        }
        Ok(report)
    }
}
