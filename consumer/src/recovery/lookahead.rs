//! Before a restored Postgres stores `.raw` again, it learns of the erasures and imported IDs ahead.
//!
//! Otherwise an erased record's events would reach handlers again on the way to its erasure, and a
//! retry could overtake the import of its ID, which is in another partition.

use hookgate_core::config::SourceConfig;
use hookgate_core::envelope::{Action, Envelope, Outcome};
use hookgate_kafka::{Kafka, Reader, Scan, Topic, headers_of};
use hookgate_store::{Db, Error, ledger, records};
use rdkafka::Message;

use crate::apply::fold::erased_row;
use crate::apply::operations::scrub;
use crate::delivery::{Class, Delivery, Lane};
use crate::failure::Failure;
use crate::signals::Interrupt;

const CHUNK: usize = 4096;

/// Reads one source's lanes from the offset beside each up to what it has published. Safe to repeat.
pub async fn look_ahead(
    (kafka, db): (&Kafka, &Db),
    source: &SourceConfig,
    lanes: impl Iterator<Item = (&Lane, i64)>,
    interrupt: &Interrupt,
) -> Result<(), Failure> {
    let behind: Vec<_> = lanes.filter(|(lane, stored)| *stored < lane.published.get()).collect();
    if behind.is_empty() {
        return Ok(());
    }
    let reader = Reader::for_lookups(kafka)?;
    for (lane, stored) in behind {
        let span = (kafka.partition(Topic::Raw, lane.key()), stored..lane.published.get());
        let mut scan = Scan::new(&reader, &[span])?.stop_when(|| interrupt.has_fired());
        let mut found = Vec::new();
        while let Some(message) = scan.next_message()? {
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
                apply(db, source, &std::mem::take(&mut found)).await?;
            }
        }
        apply(db, source, &found).await?;
    }
    Ok(())
}

async fn apply(db: &Db, source: &SourceConfig, found: &[Delivery<'_>]) -> Result<(), Error> {
    let mut remembered = Vec::new();
    for delivery in found {
        match delivery.envelope.record.as_ref().filter(|_| delivery.class == Class::Erasure) {
            Some(record) => {
                records::write(db, &[((&source.name, record), &erased_row(delivery, None))])
                    .await?;
                scrub(db, source, &[&record.key]).await?;
            }
            None => remembered.push(delivery.ledger_entry(Outcome::Done)),
        }
    }
    ledger::insert(db, &remembered, ledger::OnConflict::Skip).await
}
