//! Before a restored Postgres stores `.raw` again, it learns of the erasures and imported IDs ahead.
//!
//! Otherwise an erased record's events would reach handlers again on the way to its erasure, and a
//! retry could overtake the import of its ID, which is in another partition.

use std::time::Duration;

use hookgate_core::envelope::Action;
use hookgate_core::envelope::{Envelope, Outcome};
use hookgate_kafka::{Reader, Topic, headers_of};
use rdkafka::Message;
use rdkafka::error::KafkaError;

use crate::Failure;
use crate::delivery::{Delivery, Lane};
use crate::formats::Seen;
use crate::shared::{Interrupt, Shared};
use crate::store::{ledger, operations, records};
use hookgate_store::{Db, column};

const CHUNK: usize = 4096;
const POLL: Duration = Duration::from_millis(100);

/// Reads from `stored` up to what the lane has published. Safe to repeat.
pub async fn look_ahead(
    shared: &Shared,
    db: &Db,
    interrupt: &Interrupt,
    lanes: impl Iterator<Item = (&Lane, i64)>,
) -> Result<(), Failure> {
    let behind: Vec<_> = lanes.filter(|(lane, stored)| *stored < lane.published.get()).collect();
    if behind.is_empty() {
        return Ok(());
    }
    let reader = Reader::for_lookups(&shared.kafka)?;
    for (lane, stored) in behind {
        let partition = shared.partition(Topic::Raw, (lane.source_index, lane.partition));
        reader.assign([(&partition, stored)])?;
        let mut found = Vec::new();
        loop {
            interrupt.check()?;
            let message = match reader.poll(POLL) {
                Ok(None) => continue,
                Ok(Some(message)) if message.offset() < lane.published.get() => message,
                Ok(Some(_)) | Err(KafkaError::PartitionEOF(_)) => break,
                Err(error) => return Err(error.into()),
            };
            if let Ok(envelope) = Envelope::from_headers(headers_of(&message))
                && matches!(envelope.action(), Some(Action::Erase | Action::Remember))
            {
                found.push(Delivery::new(
                    lane,
                    message.offset(),
                    envelope.into_owned(),
                    Vec::new(),
                ));
            }
            if found.len() == CHUNK {
                apply(shared, db, &std::mem::take(&mut found)).await?;
            }
        }
        apply(shared, db, &found).await?;
    }
    Ok(())
}

async fn apply(shared: &Shared, db: &Db, found: &[Delivery<'_>]) -> Result<(), Failure> {
    let mut remembered = Vec::new();
    for delivery in found {
        let (source, event) = (&delivery.lane.source, delivery.envelope.event());
        let erased = delivery.envelope.action().and_then(|a| operations::overrule(a, event, None));
        let Some((record, held)) = event.record.as_ref().zip(erased) else {
            remembered.push(delivery);
            continue;
        };
        let write = records::Write { source, record, held: &held, changed_by: delivery.position() };
        records::write(db, &[write]).await?;
        let work = &shared.sources[delivery.lane.source_index].work;
        operations::scrub(db, source, work, &[&record.key]).await?;
    }
    let entries = column(&remembered, |delivery| ledger::Entry {
        source: &delivery.lane.source,
        event_id: &delivery.envelope.event_id,
        seen: Seen::of(delivery, Outcome::Done),
    });
    ledger::insert(db, &entries, ledger::OnConflict::Skip).await
}
