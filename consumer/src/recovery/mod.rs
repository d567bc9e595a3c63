//! The one way to start: after an assignment, an error or a lost reply alike, shut out earlier
//! owners, read both offsets, and mend what lies between them.

mod lookahead;
mod readers;
mod refill;
mod resume;
mod warm;

use std::collections::BTreeSet;

use hookgate_core::config::SourceConfig;
use hookgate_kafka::{Kafka, Topic, ensure_topics};
use hookgate_store::tables::fills;
use hookgate_store::{Db, column, ledger, offsets};
use readers::Readers;
use refill::Refill;
use resume::{Facts, Start, resume};
pub use warm::warm_filter;

use crate::delivery::{Lane, SharedOffset};
use crate::failure::Failure;
use crate::group::Assignment;
use crate::publisher::{Publisher, PublisherIds};
use crate::signals::Interrupt;

pub struct Recovery<'a> {
    /// The consumer's name.
    pub owner: &'a str,
    pub kafka: &'a Kafka,
    pub db: &'a Db,
    pub sources: &'a [SourceConfig],
    pub assignment: &'a Assignment,
    pub interrupt: &'a Interrupt,
    /// Is told how many more messages a refill has copied, and how far it has come.
    pub report_refill: &'a dyn Fn(usize, String),
}

pub struct Recovered {
    /// In the order of their keys.
    pub lanes: Vec<Lane>,
    /// Those that the lanes need.
    pub publishers: Vec<Publisher>,
    /// The sources that a gap has stopped, each with the gap.
    pub stopped: Vec<(String, String)>,
}

impl Recovery<'_> {
    pub async fn run(&self) -> Result<Recovered, Failure> {
        let Self { owner, kafka, db, sources, assignment, interrupt, .. } = *self;
        let readers = Readers::new(kafka, interrupt)?;
        let lanes = self.lane_counts(&readers).await?;
        let owned = assignment.partitions.iter().copied();
        let owned: Vec<_> = owned.filter(|&(index, partition)| partition < lanes[index]).collect();
        let keys = column(&owned, |&(index, partition)| (&sources[index].name[..], partition));
        let ids = PublisherIds::new(kafka, lanes.iter().sum::<i32>() as usize);
        let mut publishers = ids.open(owner, &assignment.generation)?;
        interrupt.check()?;
        self.evict(&readers, &ids, offsets::owners(db, &keys).await?).await?;
        interrupt.check()?;
        let claimed = offsets::claim(db, owner, &keys).await?;
        let facts = self.gather(&readers, &owned, claimed).await?;

        let starts: Vec<_> = facts.iter().map(resume).collect();
        let gaps = keys.iter().zip(&starts).map(|(&key, start)| {
            (key, start.as_ref().err().map(|gap| format!("partition {}: {gap}", key.1)))
        });
        offsets::set_gaps(db, &gaps.collect::<Vec<_>>()).await?;
        let stopped = offsets::stopped_sources(db).await?;
        // A gap accepted since the claim would leave its partition neither going nor stopped.
        let is_stopped = |key: &offsets::Key<'_>| stopped.iter().any(|(source, _)| source == key.0);
        if keys.iter().zip(&starts).any(|(key, start)| start.is_err() && !is_stopped(key)) {
            return Err(Failure::Interrupted);
        }

        let mut going = Vec::new();
        for ((&(source_index, partition), facts), start) in owned.iter().zip(facts).zip(starts) {
            let topics = &kafka.topics[source_index];
            let (Ok(start), false) =
                (start, stopped.iter().any(|(source, _)| *source == topics.source))
            else {
                continue;
            };
            let lane = Lane {
                source_index,
                source: topics.source.clone(),
                partition,
                topic_id: facts.topic_id.clone(),
                max_state: topics.max_body,
                first_end: facts.raw.high,
                publisher: going.len() % publishers.len(),
                stored: SharedOffset::new(facts.postgres.stored),
                published: SharedOffset::new(start.published),
            };
            going.push((lane, start, facts));
        }
        let to_refill = going.iter().filter(|(_, start, _)| start.refill);
        let to_refill: Vec<_> = to_refill.map(|(lane, ..)| lane.key()).collect();
        let mut filled = readers.filled(Topic::Seen, &to_refill)?;
        filled.extend(readers.filled(Topic::Records, &to_refill)?);
        for source in going.chunk_by(|a, b| a.0.source_index == b.0.source_index) {
            let blame = |failure: Failure| failure.in_source(source[0].0.source_index);
            self.mend(&readers, source, &filled).await.map_err(blame)?;
        }

        // Kafka first: until Postgres has the start too, an accepted gap stays accepted.
        let moved = going.iter().filter(|(_, start, facts)| facts.group != Some(start.published));
        let moved: Vec<_> = moved.map(|(lane, start, _)| (lane, start.published)).collect();
        publishers[0].commit(&moved, &[]).await?;
        offsets::advance(
            db,
            owner,
            &column(&going, |(lane, start, _)| (lane.progress(), start.stored)),
        )
        .await?;
        going.iter().for_each(|(lane, start, _)| lane.stored.set(start.stored));
        publishers.truncate(going.len());
        Ok(Recovered {
            lanes: going.into_iter().map(|(lane, ..)| lane).collect(),
            publishers,
            stopped,
        })
    }

    /// By source: how many partitions of `.raw` are worked on. It adds what the other topics lack.
    async fn lane_counts(&self, readers: &Readers<'_>) -> Result<Vec<i32>, Failure> {
        let read = || -> Result<Option<Vec<i32>>, Failure> {
            let counts = readers.uncommitted.partition_counts()?;
            let whole = |topics| {
                let lanes = counts.lanes(topics);
                lanes.filter(|_| Topic::ALL.iter().all(|&topic| counts.of(topics, topic) >= lanes))
            };
            Ok(self.kafka.topics.iter().map(whole).collect())
        };
        if let Some(lanes) = read()? {
            return Ok(lanes);
        }
        ensure_topics(self.kafka).await?;
        read()?.ok_or_else(|| Failure::Transient("Kafka: new partitions have not appeared".into()))
    }

    /// Ends the transactions that dead or frozen owners left open, in place of waiting for their
    /// timeouts. Safety does not rest on this.
    async fn evict(
        &self,
        readers: &Readers<'_>,
        ids: &PublisherIds<'_>,
        mut owners: Vec<String>,
    ) -> Result<(), Failure> {
        let kafka = self.kafka;
        owners.retain(|owner| *owner != self.owner);
        if !owners.is_empty() {
            let members = readers.uncommitted.group_members(&kafka.prefix);
            owners.retain(|owner| members.as_ref().is_ok_and(|members| !members.contains(owner)));
        }
        owners.iter().for_each(|owner| ids.fence(owner));
        owners.push(self.owner.into());
        Ok(offsets::end_transactions_of(self.db, &owners).await?)
    }

    async fn gather(
        &self,
        readers: &Readers<'_>,
        owned: &[(usize, i32)],
        claimed: Vec<offsets::Claimed>,
    ) -> Result<Vec<Facts>, Failure> {
        let kafka = self.kafka;
        let raw = column(owned, |&key| kafka.partition(Topic::Raw, key));
        let topic_ids = readers.uncommitted.topic_ids(&kafka.raw_topics())?;
        let group = readers.committed.group_offsets(&raw)?;
        // After the offsets, so that none of them can be past the end.
        let bounds = readers.uncommitted.bounds(&raw)?;

        let mut facts = Vec::new();
        for (((&(source_index, _), postgres), raw), group) in
            owned.iter().zip(claimed).zip(bounds).zip(group)
        {
            let deleted = || Failure::Transient("Kafka: a raw topic was deleted".into());
            let topic_id = topic_ids[source_index].clone().ok_or_else(deleted)?;
            facts.push(Facts { raw, topic_id, postgres, group, last_seen: None });
        }
        let unknown = owned.iter().zip(&facts).filter(|(_, facts)| facts.needs_seen());
        let filled =
            readers.filled(Topic::Seen, &unknown.map(|(key, _)| *key).collect::<Vec<_>>())?;
        let mut unknown: Vec<_> =
            owned.iter().zip(&mut facts).filter(|(key, _)| filled.contains(key)).collect();
        for source in unknown.chunk_by_mut(|a, b| a.0.0 == b.0.0) {
            let partitions = source.iter().map(|(key, _)| kafka.partition(Topic::Seen, **key));
            let mut last = readers.last_seen(partitions.collect())?;
            for ((_, partition), facts) in source {
                facts.last_seen =
                    last.remove(partition).map(|seen| (seen.topic_id.into_owned(), seen.offset));
            }
        }
        Ok(facts)
    }

    /// Makes Postgres fit to store one source's lanes from their starts. `filled` are the lanes to
    /// refill for which Kafka has anything.
    async fn mend(
        &self,
        readers: &Readers<'_>,
        source: &[(Lane, Start, Facts)],
        filled: &BTreeSet<(usize, i32)>,
    ) -> Result<(), Failure> {
        let Self { owner, kafka, db, report_refill: report, .. } = *self;
        let config = &self.sources[source[0].0.source_index];
        let name = &config.name;
        let lanes =
            source.iter().map(|(lane, ..)| lane).filter(|lane| filled.contains(&lane.key()));
        let lanes = &lanes.collect::<Vec<_>>();
        if !lanes.is_empty() {
            Refill { owner, kafka, db, readers, source: config, lanes, report }.run().await?;
            fills::restart(db, name).await?;
        }
        for (lane, start, _) in source.iter().filter(|(_, start, _)| start.forget_positions) {
            ledger::forget_positions(db, (name, lane.partition), start.stored).await?;
        }
        let starts = source.iter().map(|(lane, start, _)| (lane, start.stored));
        lookahead::look_ahead((kafka, db), config, starts, self.interrupt).await?;
        let sum = |count: fn(&Start, &Facts) -> i64| -> i64 {
            source.iter().map(|(_, start, facts)| count(start, facts).max(0)).sum()
        };
        let expired = sum(|start, facts| start.stored - facts.postgres.stored.max(0));
        if expired > 0 {
            tracing::warn!(
                source = name,
                deliveries = expired,
                "Postgres was older than the raw topic. Its ledger and rows are restored; the user \
                 SQL, jobs and dead letters of those deliveries are not recovered"
            );
        }
        let behind = sum(|start, _| start.published - start.stored);
        if behind > 0 {
            tracing::warn!(
                source = name,
                deliveries = behind,
                "Postgres is behind Kafka; storing again from the raw topic"
            );
        }
        Ok(())
    }
}
