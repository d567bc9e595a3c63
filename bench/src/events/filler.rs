//! The bulk of a body: the same keys in every event, with values that differ as real ones do.

use std::fmt::Write;

use fastrand::Rng;

#[derive(Clone, Copy)]
enum Value {
    Amount,
    Flag,
    Id,
    Null,
    Text,
    Time,
    Word,
}
use Value::*;

#[rustfmt::skip]
const RECORD: &[(&str, Value)] = &[
    ("object", Word), ("account_country", Word), ("account_name", Text), ("amount_due", Amount),
    ("amount_paid", Amount), ("amount_remaining", Amount), ("application", Null),
    ("application_fee_amount", Null), ("attempt_count", Amount), ("attempted", Flag),
    ("auto_advance", Flag), ("billing_reason", Word), ("charge", Id), ("collection_method", Word),
    ("created", Time), ("currency", Word), ("custom_fields", Null), ("customer", Id),
    ("customer_address", Text), ("customer_name", Text), ("customer_phone", Null),
    ("customer_shipping", Null), ("customer_tax_exempt", Word), ("default_payment_method", Id),
    ("default_source", Null), ("description", Text), ("discount", Null), ("due_date", Null),
    ("ending_balance", Amount), ("footer", Null), ("last_finalization_error", Null),
    ("livemode", Flag), ("next_payment_attempt", Null), ("on_behalf_of", Null), ("paid", Flag),
    ("paid_out_of_band", Flag), ("payment_intent", Id), ("period_end", Time),
    ("period_start", Time), ("receipt_number", Null), ("starting_balance", Amount),
    ("statement_descriptor", Null), ("status", Word), ("subscription", Id), ("subtotal", Amount),
    ("tax", Null), ("total", Amount), ("transfer_data", Null), ("webhooks_delivered_at", Time),
];

#[rustfmt::skip]
const LINE: &[(&str, Value)] = &[
    ("id", Id), ("object", Word), ("amount", Amount), ("amount_excluding_tax", Amount),
    ("currency", Word), ("description", Text), ("discountable", Flag), ("livemode", Flag),
    ("period_end", Time), ("period_start", Time), ("price", Id), ("billing_scheme", Word),
    ("lookup_key", Null), ("nickname", Null), ("product", Id), ("proration", Flag),
    ("quantity", Amount), ("tax_behavior", Word), ("tiers_mode", Null),
    ("transform_quantity", Null), ("type", Word), ("unit_amount", Amount),
];

#[rustfmt::skip]
const MAIL: &[(&str, Value)] = &[
    ("timestamp", Time), ("email", Id), ("smtp-id", Id), ("category", Word), ("response", Text),
    ("tls", Flag), ("asm_group_id", Amount),
];

#[rustfmt::skip]
const WORDS: &[&str] = &[
    "active", "annual", "automatic", "balance", "card", "charge", "cycle", "draft", "eur",
    "exclusive", "invoice", "licensed", "manual", "metered", "monthly", "north", "open", "order",
    "paid", "pending", "plan", "recurring", "seats", "standard", "street", "subscription",
    "support", "team", "trial", "unit", "usage", "usd",
];

/// Exactly `bytes` of JSON members, each followed by a comma: an invoice and its lines.
pub fn record(rng: &mut Rng, bytes: usize) -> String {
    let room = bytes - NOTE_OVERHEAD;
    let mut text = members(rng, RECORD, room);
    let mut lines = String::new();
    loop {
        let line = members(rng, LINE, usize::MAX);
        if text.len() + lines.len() + line.len() + r#""lines":[{}],"#.len() > room {
            break;
        }
        _ = write!(lines, "{{{}}},", line.trim_end_matches(','));
    }
    if !lines.is_empty() {
        _ = write!(text, r#""lines":[{}],"#, lines.trim_end_matches(','));
    }
    pad(rng, text, bytes)
}

/// A new record, as `hookgate import` reads it.
pub fn line_to_import(rng: &mut Rng) -> String {
    let (id, fields) = (rng.u64(..), record(rng, 2300));
    format!(r#"{{"id":"{id:x}","version":1,"state":{{{fields}"id":"{id:x}"}}}}"#)
}

/// The same for an email's delivery report.
pub fn mail(rng: &mut Rng, bytes: usize) -> String {
    let text = members(rng, MAIL, bytes - NOTE_OVERHEAD);
    pad(rng, text, bytes)
}

const NOTE_OVERHEAD: usize = r#""note":"","#.len();

fn pad(rng: &mut Rng, text: String, bytes: usize) -> String {
    let room = bytes - text.len() - NOTE_OVERHEAD;
    format!(r#"{text}"note":"{}","#, &words(rng, room)[..room])
}

fn members(rng: &mut Rng, fields: &[(&str, Value)], room: usize) -> String {
    let mut text = String::new();
    for (index, &(key, value)) in fields.iter().enumerate() {
        let value = match value {
            Amount => (rng.u32(..500) * 50).to_string(),
            Flag => (rng.u8(..10) == 0).to_string(),
            Id => format!("\"{}\"", (0..24).map(|_| rng.alphanumeric()).collect::<String>()),
            Null => "null".to_owned(),
            Text => format!("\"{}\"", words(rng, 3)),
            Time => rng.u32(1_790_000_000..1_790_900_000).to_string(),
            Word => format!("\"{}\"", WORDS[(index + rng.usize(..2)) % WORDS.len()]),
        };
        let member = format!("\"{key}\":{value},");
        if text.len() + member.len() > room {
            break;
        }
        text += &member;
    }
    text
}

fn words(rng: &mut Rng, count: usize) -> String {
    (0..count).map(|_| WORDS[rng.usize(..WORDS.len())]).collect::<Vec<_>>().join(" ")
}
