//! Identifies the bytes on `.raw` again with today's config, and corrects the rows.
//!
//! Three passes, none of which keeps anything for each record:
//!
//! 1. Each event that was misread is corrected in the row that holds it, or disowned there if it is
//!    another record's. That takes away a version that was too high.
//! 2. Every event of the records concerned goes to the guard again. That includes those which
//!    arrived during the first pass and lost to a wrong version.
//! 3. Disowned rows that no event has claimed are removed.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use anyhow::{Result, ensure};
use hookgate_core::config::SourceConfig;
use hookgate_core::envelope::{Action, Operation};
use hookgate_core::order::ERASED_EPOCH;
use hookgate_core::record::Record;
use hookgate_kafka::{Scan, Span};
use hookgate_store::column;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use crate::messages::TopicMessage;
use crate::outbox::{CHUNK_BYTES, CHUNK_MESSAGES, Outbox};
use crate::reading::{Reading, describe};
use crate::{Manner, Report, Toolbox};

/// A set of record keys in 8 MiB. It may hold more than were added, which only costs needless offers.
struct Concerned(Vec<u64>, RandomState);

impl Concerned {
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

struct Rebuild<'a> {
    toolbox: &'a Toolbox,
    source: &'a SourceConfig,
    outbox: Outbox<'a>,
    concerned: Concerned,
    /// A digest of all that the first pass found, so that the same findings give the same offers.
    findings: u128,
    has_moves: bool,
    /// The consumers have applied the first pass, so no row's version is too high.
    is_retracted: bool,
}

impl Toolbox {
    pub async fn rebuild(&self, source: &SourceConfig, manner: Manner) -> Result<Report> {
        ensure!(
            !source.reads_unstored_values(),
            "the selectors of {} read the URL's query or fields around a batch's items, which the \
             raw topic does not keep, so its events cannot be identified again",
            source.name
        );
        let outbox = Outbox::new(self, source, "rebuild", manner)?;
        let concerned = Concerned::new();
        let mut rebuild = Rebuild {
            toolbox: self,
            source,
            outbox,
            concerned,
            findings: 0,
            has_moves: false,
            is_retracted: false,
        };
        let spans = self.raw_spans(source)?;
        rebuild.retract(&spans).await?;
        if rebuild.findings != 0 {
            rebuild.is_retracted = rebuild.outbox.catch_up().await? == 0 && !manner.dry_run;
            rebuild.offer(&self.raw_spans(source)?).await?;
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
        while let Some(entry) = TopicMessage::next_of(&mut scan)? {
            read += 1;
            self.outbox.progress(|| format!("{pass}: {read} of {} messages", scan.length));
            if is_wanted(&entry)
                && let Some(reading) = Reading::of(self.source, entry)
            {
                each(self, reading).await?;
            }
        }
        Ok(())
    }

    async fn retract(&mut self, spans: &[Span]) -> Result<()> {
        self.outbox.report.count("misread", 0);
        self.each_reading("comparing", spans, |_| true, async |this, reading| {
            let (report, is_delivery) =
                (&mut this.outbox.report, reading.entry.envelope.action().is_none());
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
            records.into_iter().flatten().for_each(|record| this.concerned.add(record));
            let finding = Operation::id("rebuild", &[&reading.place(), &describe(&reading)]);
            let digest = finding.rsplit(':').next().map(|hex| u128::from_str_radix(hex, 16));
            this.findings = this.findings.wrapping_add(digest.expect("it has parts")?);
            if reading.has_moved() {
                this.has_moves = true;
                let event = reading.without_content();
                this.outbox.send_as(finding, Action::Disown, event, Vec::new()).await?;
            } else if reading.is_misread() && reading.stored().change().is_some() {
                let Reading { today, entry, .. } = reading;
                this.outbox.send_as(finding, Action::Correct, today, entry.body).await?;
            }
            Ok(())
        })
        .await
    }

    async fn offer(&mut self, spans: &[Span]) -> Result<()> {
        let (mut chunk, mut bytes) = (Vec::new(), 0);
        // A rebuild's own messages only repeat deliveries.
        let is_original = |entry: &TopicMessage| entry.envelope.event_type != "hookgate.rebuild";
        self.each_reading("offering", spans, is_original, async |this, reading| {
            let record = reading.today.record.as_ref();
            let is_concerned = record.is_some_and(|record| this.concerned.may_hold(record));
            if is_concerned || reading.new_id.is_some() {
                bytes += reading.entry.body.len();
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
        let rows =
            self.rows(&chunk, |it| it.today.record.as_ref().filter(|_| self.is_retracted)).await?;
        let judged = chunk.into_iter().enumerate().map(|(index, reading)| {
            let may_change = reading.may_change(rows.get(&index));
            (reading, may_change)
        });
        let (chunk, may_change): (Vec<_>, Vec<_>) =
            judged.filter(|(reading, may_change)| *may_change || reading.new_id.is_some()).unzip();
        let (firsts, left) = tokio::try_join!(
            self.first_deliveries(&chunk),
            self.rows(&chunk, |it| it.stored().record.as_ref().filter(|_| it.changes_record())),
        )?;
        let findings = self.findings.to_string();
        for (index, reading) in chunk.into_iter().enumerate() {
            let position = (reading.entry.partition, reading.entry.offset);
            // One that the ledger lacks still waits for a consumer.
            let is_first = firsts.get(&index).is_none_or(|first| *first == position);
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
            // Under another key, an erased record's data would come back.
            let is_erased =
                left.get(&index).is_some_and(|row| row.get::<_, i64>("epoch") == ERASED_EPOCH);
            if !is_erased && may_change[index] {
                let place = reading.place();
                let Reading { today, entry, .. } = reading;
                self.outbox.send(&[&findings, &place], Action::Offer, today, entry.body).await?;
            }
        }
        Ok(())
    }

    /// By index: where the ledger has the first delivery with that ID.
    async fn first_deliveries(&self, chunk: &[Reading]) -> Result<HashMap<usize, (i32, i64)>> {
        let sql = "select k.n - 1, e.* from unnest($2) with ordinality k (id, n),
                   lateral (select raw_partition, raw_offset from hookgate.events e
                            where (e.source, e.id) = ($1, k.id) limit 1) e";
        let ids = column(chunk, |reading| &reading.entry.envelope.event_id);
        let params = [(&self.source.name as _, Type::TEXT), (&ids as _, Type::TEXT_ARRAY)];
        let rows = self.toolbox.db.query(sql, &params).await?;
        Ok(rows
            .iter()
            .map(|row| (row.get::<_, i64>(0) as usize, (row.get(1), row.get(2))))
            .collect())
    }

    /// By index, the rows of the records that `record_of` picks.
    async fn rows(
        &self,
        chunk: &[Reading],
        record_of: impl Fn(&Reading) -> Option<&Record<'static>>,
    ) -> Result<HashMap<usize, Row>> {
        let picked =
            chunk.iter().zip(0_i64..).filter_map(|(it, index)| Some((index, record_of(it)?)));
        let picked: Vec<_> = picked.collect();
        let sql = "select k.n, r.* from unnest($2, $3, $4, $5) k (n, tenant, kind, id),
                   lateral (select epoch, version, event_id, patches is null as is_whole from hookgate.records r
                            where (r.source, r.tenant, r.kind, r.id) = ($1, k.tenant, k.kind, k.id) limit 1) r";
        let rows = self
            .toolbox
            .db
            .query(
                sql,
                &[
                    (&self.source.name, Type::TEXT),
                    (&column(&picked, |(index, _)| index), Type::INT8_ARRAY),
                    (&column(&picked, |(_, record)| &record.tenant), Type::TEXT_ARRAY),
                    (&column(&picked, |(_, record)| &record.kind), Type::TEXT_ARRAY),
                    (&column(&picked, |(_, record)| &record.id), Type::TEXT_ARRAY),
                ],
            )
            .await?;
        Ok(rows.into_iter().map(|row| (row.get::<_, i64>(0) as usize, row)).collect())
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
