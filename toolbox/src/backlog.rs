//! How much of the raw topics the consumers have yet to apply.

use anyhow::{Context, Result};
use hookgate_core::config::SourceConfig;
use hookgate_kafka::{Partition, Span, Topic};
use hookgate_store::queries::sources::stored_offsets;

use crate::{Toolbox, messages, names_of};

/// How many offsets the spans cover.
pub fn length(spans: &[Span]) -> i64 {
    spans.iter().map(|(_, span)| span.end - span.start).sum()
}

impl Toolbox {
    /// All that the raw topics hold now: each partition of the first source, then of the next.
    pub(crate) fn raw_spans(&self, sources: &[&SourceConfig]) -> Result<Vec<Span>> {
        let spreads = &*self.spreads()?;
        let partitions =
            |source: &&SourceConfig| messages::partitions(self.topics(source), spreads, Topic::Raw);
        let partitions = sources.iter().map(partitions).collect::<Result<Vec<_>>>()?;
        messages::spans(&self.reader, &partitions.concat())
    }

    /// What remains of these sources' `raw_spans` after all that is both stored and published.
    pub(crate) async fn unapplied(
        &self,
        sources: &[&SourceConfig],
        mut spans: Vec<Span>,
    ) -> Result<Vec<Span>> {
        let stored = stored_offsets(&self.db, &names_of(sources)).await?;
        let partitions: Vec<Partition> = spans.iter().map(|(at, _)| at.clone()).collect();
        let published = self.reader.glance_at_group(&self.kafka.prefix, &partitions);
        let published = published.context("cannot read the group's offsets")?;
        let by_source = sources.iter().zip(partitions.chunk_by(|a, b| a.0 == b.0));
        let keys = by_source.flat_map(|(source, partitions)| {
            partitions.iter().map(|(_, partition)| (source.name.clone(), *partition))
        });
        for (((_, span), published), key) in spans.iter_mut().zip(published).zip(keys) {
            let applied = published.min(stored.get(&key).copied()).unwrap_or(0);
            span.start = applied.clamp(span.start, span.end.max(span.start));
        }
        Ok(spans)
    }

    /// What the consumers have yet to apply, in the order of `raw_spans`.
    pub(crate) async fn backlog(&self, sources: &[&SourceConfig]) -> Result<Vec<Span>> {
        self.unapplied(sources, self.raw_spans(sources)?).await
    }
}
