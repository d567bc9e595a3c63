//! Identifies the bytes on `.raw` again with today's config, and corrects the rows.
//!
//! It reads the topic up to three times:
//!
//! 1. A row that holds a misread event is made again from the right reading, which takes away a
//!    version that was too high. If the event belongs to another record, the row is "disowned"
//!    instead: any event may then replace it.
//! 2. Every event of the affected records is offered again, and the newest wins. That includes
//!    those which arrived during the first pass and lost to a wrong version.
//! 3. Disowned rows that no event has replaced are removed.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use anyhow::{Result, ensure};
use hookgate_core::config::SourceConfig;
use hookgate_core::envelope::{Action, Operation};
use hookgate_core::record::Record;
use hookgate_kafka::{Scan, Span};
use hookgate_store::queries::{ledger, records};

use crate::Toolbox;
use crate::messages::TopicMessage;
use crate::outbox::{CHUNK_BYTES, CHUNK_MESSAGES, Outbox, RunOptions};
use crate::reading::{Reading, describe};
use crate::report::Report;

/// A Bloom filter of record keys, in 8 MiB. A false match only costs needless offers.
struct AffectedRecords(Vec<u64>, RandomState);

impl AffectedRecords {
    fn new() -> Self {
        Self(vec![0; 1 << 20], RandomState::new())
    }

    fn place(&self, record: &Record<'_>) -> (usize, u64) {
        let hash = self.1.hash_one(&*record.key);
        (hash as usize % self.0.len(), 1 << (hash >> 58) | 1 << (hash >> 52 & 63))
    }

    fn add(&mut self, record: &Record<'_>) {
        let (word, bits) = self.place(record);
        self.0[word] |= bits;
    }

    fn may_hold(&self, record: &Record<'_>) -> bool {
        let (word, bits) = self.place(record);
        self.0[word] & bits == bits
    }
}

/// When `import --force` last overruled each record, by a hash of its key.
#[derive(Default)]
struct ForcedRecords(HashMap<u64, i64>, RandomState);

impl ForcedRecords {
    fn note(&mut self, reading: &Reading) {
        let envelope = &reading.message.envelope;
        if let (Some(Action::Force), Some(record)) = (envelope.action(), &envelope.record) {
            self.0.insert(self.1.hash_one(&*record.key), envelope.received_us);
        }
    }

    /// Offering an event from before a forced import could bring back the version that it removed.
    fn overrules(&self, reading: &Reading) -> bool {
        let key = reading.today.record.as_ref().map(|record| self.1.hash_one(&*record.key));
        let forced_us = key.and_then(|key| self.0.get(&key));
        forced_us.is_some_and(|forced_us| reading.message.envelope.received_us < *forced_us)
    }
}

struct Rebuild<'a> {
    toolbox: &'a Toolbox,
    source: &'a SourceConfig,
    outbox: Outbox<'a>,
    affected: AffectedRecords,
    forced: ForcedRecords,
    /// A digest of all that the first pass found, so that the same findings give the same offers.
    findings: u128,
    has_moves: bool,
    /// The consumers have applied the first pass, so no row's version is too high.
    is_retracted: bool,
}

impl Toolbox {
    pub async fn rebuild(&self, source: &SourceConfig, options: RunOptions) -> Result<Report> {
        ensure!(
            !source.reads_unstored_values(),
            "the selectors of {} read the URL's query or fields around a batch's items, which the \
             raw topic does not keep, so its events cannot be identified again",
            source.name
        );
        let outbox = Outbox::new(self, source, "rebuild", options)?;
        let affected = AffectedRecords::new();
        let mut rebuild = Rebuild {
            toolbox: self,
            source,
            outbox,
            affected,
            forced: ForcedRecords::default(),
            findings: 0,
            has_moves: false,
            is_retracted: false,
        };
        let spans = self.raw_spans(&[source])?;
        rebuild.retract(&spans).await?;
        if rebuild.findings != 0 {
            rebuild.is_retracted = rebuild.outbox.catch_up().await? == 0 && !options.dry_run;
            rebuild.offer(&self.raw_spans(&[source])?).await?;
        }
        if rebuild.has_moves {
            rebuild.sweep(&spans).await?;
        }
        rebuild.outbox.finish().await
    }
}

impl Rebuild<'_> {
    async fn each_reading(
        &mut self,
        pass: &str,
        spans: &[Span],
        is_wanted: impl Fn(&TopicMessage) -> bool,
        mut each: impl AsyncFnMut(&mut Self, Reading) -> Result<()>,
    ) -> Result<()> {
        let (mut scan, mut read) = (Scan::new(&self.toolbox.reader, spans)?, 0);
        while let Some(message) = TopicMessage::next_of(&mut scan)? {
            read += 1;
            self.outbox.progress(|| format!("{pass}: {read} of {} messages", scan.length));
            if is_wanted(&message)
                && let Some(reading) = Reading::of(self.source, message)
            {
                each(self, reading).await?;
            }
        }
        Ok(())
    }

    async fn retract(&mut self, spans: &[Span]) -> Result<()> {
        self.outbox.report.count("misread", 0);
        self.each_reading("comparing", spans, |_| true, async |this, reading| {
            this.forced.note(&reading);
            let (report, is_delivery) =
                (&mut this.outbox.report, reading.message.envelope.action().is_none());
            report.count("deliveries", is_delivery.into());
            if reading.is_unreadable() {
                let why = "Today's config makes no row of some events that once made one. Their \
                           rows stay as they are; `hookgate explain` shows which selector misses.";
                report.fall_short("unreadable", is_delivery.into(), why);
            }
            if !reading.is_misread() && reading.new_id.is_none() {
                return Ok(());
            }
            report.count("misread", is_delivery.into());
            let records = [&reading.stored().record, &reading.today.record];
            records.into_iter().flatten().for_each(|record| this.affected.add(record));
            let finding = Operation::id("rebuild", &[&reading.place(), &describe(&reading)]);
            let digest = finding.rsplit(':').next().map(|hex| u128::from_str_radix(hex, 16));
            this.findings = this.findings.wrapping_add(digest.expect("it has parts")?);
            if reading.has_moved() {
                this.has_moves = true;
                let event = reading.without_content();
                this.outbox.send_as(finding, Action::Disown, event, Vec::new()).await?;
            } else if reading.is_misread() && reading.stored().change().is_some() {
                let Reading { today, message, .. } = reading;
                this.outbox.send_as(finding, Action::Correct, today, message.body).await?;
            }
            Ok(())
        })
        .await
    }

    async fn offer(&mut self, spans: &[Span]) -> Result<()> {
        let (mut chunk, mut bytes) = (Vec::new(), 0);
        // A rebuild's own messages only repeat deliveries.
        let is_original =
            |message: &TopicMessage| message.envelope.event_type != "hookgate.rebuild";
        self.each_reading("offering", spans, is_original, async |this, reading| {
            let record = reading.today.record.as_ref();
            let is_affected = record.is_some_and(|record| this.affected.may_hold(record));
            if is_affected || reading.new_id.is_some() {
                bytes += reading.message.body.len();
                chunk.push(reading);
            }
            if chunk.len() >= CHUNK_MESSAGES || bytes >= CHUNK_BYTES {
                bytes = 0;
                this.offer_chunk(std::mem::take(&mut chunk)).await?;
            }
            Ok(())
        })
        .await?;
        self.offer_chunk(chunk).await
    }

    async fn offer_chunk(&mut self, chunk: Vec<Reading>) -> Result<()> {
        let (db, source) = (&self.toolbox.db, &self.source.name);
        // Until the first pass is applied, a row's version may be too high to judge an event by.
        let targets: Vec<_> =
            chunk.iter().map(|it| it.today.record.as_ref().filter(|_| self.is_retracted)).collect();
        let rows = records::versions(db, source, &targets).await?;
        let judged = chunk.into_iter().zip(rows).map(|(reading, row)| {
            let may_change = reading.may_change(row.as_ref()) && !self.forced.overrules(&reading);
            (reading, may_change)
        });
        let (chunk, may_change): (Vec<_>, Vec<_>) =
            judged.filter(|(reading, may_change)| *may_change || reading.new_id.is_some()).unzip();
        let ids: Vec<_> = chunk.iter().map(|it| &*it.message.envelope.event_id).collect();
        let former: Vec<_> = chunk
            .iter()
            .map(|it| it.stored().record.as_ref().filter(|_| it.changes_record()))
            .collect();
        let (firsts, former_rows) = tokio::try_join!(
            ledger::find(db, source, &ids),
            records::versions(db, source, &former)
        )?;
        let findings = self.findings.to_string();
        for (index, reading) in chunk.into_iter().enumerate() {
            let position = (reading.message.partition, reading.message.offset);
            // A delivery that the ledger lacks is not applied yet, so it may be the first.
            let is_first = firsts[index]
                .as_ref()
                .is_none_or(|first| (first.partition, first.offset) == position);
            match &reading.new_id {
                Some(id) if is_first => self.outbox.remember(id).await?,
                Some(_) => {
                    let why = "Some deliveries were dropped as duplicates under a wrong event ID. \
                               Their rows are mended, but any that were no true duplicates never \
                               reached .events, handlers or SQL. Have the provider resend them.";
                    self.outbox.report.fall_short("dropped_under_wrong_id", 1, why);
                }
                None if !is_first => continue,
                None => {}
            }
            // Moving an erased record's event to another record would bring its data back.
            let is_erased = former_rows[index].as_ref().is_some_and(|row| row.erased);
            if !is_erased && may_change[index] {
                let place = reading.place();
                let Reading { today, message, .. } = reading;
                self.outbox.send(&[&findings, &place], Action::Offer, today, message.body).await?;
            }
        }
        Ok(())
    }

    async fn sweep(&mut self, spans: &[Span]) -> Result<()> {
        let findings = self.findings.to_string();
        self.each_reading(
            "sweeping",
            spans,
            |_| true,
            async |this, reading| {
                if reading.has_moved() {
                    let (place, event) = (reading.place(), reading.without_content());
                    let identity = [&findings, &place, "void"];
                    this.outbox.send(&identity, Action::Void, event, Vec::new()).await?;
                }
                Ok(())
            },
        )
        .await
    }
}
