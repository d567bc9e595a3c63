//! The one way to start: after an assignment, an error or a lost reply alike, shut out earlier
//! owners, read both offsets, and mend what lies between them.

mod refill;
mod resume;
pub mod scan;

use std::time::Duration;

use hookgate_kafka::{Producer, Topic, ensure_topics};
use tokio_postgres::types::Type;

use crate::Failure;
use crate::delivery::{Cursor, Lane};
use crate::group::Grant;
use crate::pipeline::Publisher;
use crate::shared::{Interrupt, Shared};
use crate::store::{ledger, offsets};
use hookgate_store::Db;
use refill::Refill;
use resume::{Facts, Start, resume};
use scan::Scanner;

const FENCE_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Recovery<'a> {
    pub shared: &'a Shared,
    pub db: &'a Db,
    pub grant: &'a Grant,
    pub interrupt: &'a Interrupt,
}

pub struct Recovered {
    pub lanes: Vec<Lane>,
    pub publisher: Publisher,
    /// The sources that a gap has stopped, each with the gap.
    pub stopped: Vec<(String, String)>,
}

impl Recovery<'_> {
    pub async fn run(&self) -> Result<Recovered, Failure> {
        let Self { shared, db, grant, interrupt } = *self;
        let owned: Vec<_> = grant.partitions.iter().copied().collect();
        let keys: Vec<_> =
            owned.iter().map(|&(index, partition)| (shared.source(index), partition)).collect();
        let scanner = Scanner::new(&shared.kafka, interrupt)?;
        // This settles our own last transaction, whose end we may not have heard.
        let publisher = Publisher::new(shared, grant)?;
        interrupt.check()?;
        self.evict(&scanner, offsets::owners(db, &keys).await?).await?;
        interrupt.check()?;
        let claimed = offsets::claim(db, &shared.name, &keys).await?;
        let facts = self.gather(&scanner, &owned, claimed).await?;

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
            let topics = &shared.kafka.topics[source_index];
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
                stored: Cursor::new(facts.postgres.stored),
                published: Cursor::new(start.published),
            };
            going.push((lane, start, facts));
        }
        for source in going.chunk_by(|a, b| a.0.source_index == b.0.source_index) {
            let blame = |failure: Failure| failure.in_source(source[0].0.source_index);
            self.mend(&scanner, source).await.map_err(blame)?;
        }

        // Kafka first: until Postgres has the start too, an accepted gap stays accepted.
        let moved = going.iter().filter(|(_, start, facts)| facts.group != Some(start.published));
        publisher
            .commit(
                shared,
                &moved.map(|(lane, start, _)| (lane, start.published)).collect::<Vec<_>>(),
                &[],
            )
            .await?;
        let stored: Vec<_> = going.iter().map(|(lane, start, _)| (lane, start.stored)).collect();
        offsets::advance(db, &shared.name, &stored).await?;
        stored.iter().for_each(|(lane, offset)| lane.stored.set(*offset));
        Ok(Recovered {
            lanes: going.into_iter().map(|(lane, ..)| lane).collect(),
            publisher,
            stopped,
        })
    }

    /// Ends the transactions that dead or frozen owners left open, in place of waiting for their
    /// timeouts. Safety does not rest on this.
    async fn evict(&self, scanner: &Scanner, mut owners: Vec<String>) -> Result<(), Failure> {
        let Self { shared, db, .. } = *self;
        owners.retain(|owner| *owner != shared.name);
        if !owners.is_empty() {
            let members = scanner.uncommitted.group_members(&shared.kafka.prefix);
            owners.retain(|owner| members.as_ref().is_ok_and(|members| !members.contains(owner)));
        }
        for owner in &owners {
            if let Err(error) =
                Producer::transactional(&shared.kafka.transactional_producer(owner), FENCE_TIMEOUT)
            {
                tracing::debug!(owner, "cannot fence the last owner: {error}");
            }
        }
        owners.push(shared.name.clone());
        let sql = "select pg_terminate_backend(pid) from pg_stat_activity
                   where application_name = any($1) and usename = current_user
                     and xact_start is not null and pid <> pg_backend_pid()";
        match db.query(sql, &[(&owners, Type::TEXT_ARRAY)]).await {
            Ok(_) | Err(Failure::Deployment { .. }) => Ok(()),
            Err(failure) => Err(failure),
        }
    }

    async fn gather(
        &self,
        scanner: &Scanner,
        owned: &[(usize, i32)],
        claimed: Vec<offsets::Claimed>,
    ) -> Result<Vec<Facts>, Failure> {
        let shared = self.shared;
        let of = |topic| owned.iter().map(move |&key| shared.partition(topic, key));
        let needed: Vec<_> = Topic::ALL.into_iter().flat_map(of).collect();
        if !scanner.uncommitted.has_partitions(&needed)? {
            ensure_topics(&shared.kafka).await?;
        }
        let raw: Vec<_> = of(Topic::Raw).collect();
        let topic_ids = scanner.uncommitted.topic_ids(&shared.kafka.raw_topics())?;
        let group = scanner.committed.group_offsets(&raw)?;
        // After the offsets, so that none of them can be past the end.
        let bounds = scanner.uncommitted.bounds(&raw)?;

        let mut facts = Vec::new();
        for (((&(source_index, _), postgres), raw), group) in
            owned.iter().zip(claimed).zip(bounds).zip(group)
        {
            let deleted = || Failure::Transient("Kafka: a raw topic was deleted".into());
            let topic_id = topic_ids[source_index].clone().ok_or_else(deleted)?;
            facts.push(Facts { raw, topic_id, postgres, group, last_seen: None });
        }
        let mut unknown: Vec<_> =
            owned.iter().zip(&mut facts).filter(|(_, facts)| facts.needs_seen()).collect();
        for source in unknown.chunk_by_mut(|a, b| a.0.0 == b.0.0) {
            let partitions = source.iter().map(|(key, _)| shared.partition(Topic::Seen, **key));
            let mut last = scanner.last_seen(partitions.collect())?;
            for ((_, partition), facts) in source {
                facts.last_seen =
                    last.remove(partition).map(|seen| (seen.topic_id.into_owned(), seen.offset));
            }
        }
        Ok(facts)
    }

    /// Makes Postgres fit to store one source's lanes from their starts.
    async fn mend(
        &self,
        scanner: &Scanner,
        source: &[(Lane, Start, Facts)],
    ) -> Result<(), Failure> {
        let Self { shared, db, .. } = *self;
        let name = &source[0].0.source;
        let lanes: Vec<_> =
            source.iter().filter(|(_, start, _)| start.refill).map(|(lane, ..)| lane).collect();
        if !lanes.is_empty() {
            Refill { shared, db, scanner, lanes: &lanes }.run().await?;
            crate::work::fill::restart(db, name).await?;
        }
        for (lane, start, _) in source.iter().filter(|(_, start, _)| start.forget_positions) {
            ledger::forget_positions(db, lane, start.stored).await?;
        }
        let starts = source.iter().map(|(lane, start, _)| (lane, start.stored));
        crate::foresight::look_ahead(shared, db, self.interrupt, starts).await?;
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
