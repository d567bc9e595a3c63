//! The bulk of a Stripe invoice, with the names and types of API version 2020-08-27.
//!
//! A peer that keeps a typed column for each field refuses the looser values of `filler`.

use fastrand::Rng;

type Fields = &'static [(&'static str, Value)];

#[derive(Clone, Copy)]
enum Value {
    Amount,
    Count,
    Email,
    Flag,
    /// Random characters after this prefix.
    Id(&'static str),
    /// Written as it stands.
    Json(&'static str),
    /// An array of one object.
    List(Fields),
    Null,
    Object(Fields),
    OneOf(&'static [&'static str]),
    Text,
    Time,
}
use Value::*;

const CURRENCY: Value = OneOf(&["eur", "gbp", "usd"]);

/// A whole invoice is over 2.4 KB, so the fields that matter least come last.
#[rustfmt::skip]
const INVOICE: Fields = &[
    ("object", Json(r#""invoice""#)), ("livemode", Json("true")), ("created", Time),
    ("status", OneOf(&["draft", "open", "paid"])), ("customer", Id("cus_")),
    ("subscription", Id("sub_")), ("currency", CURRENCY), ("total", Amount), ("subtotal", Amount),
    ("amount_due", Amount), ("amount_paid", Amount), ("amount_remaining", Amount),
    ("lines", Object(LINES)), ("account_country", OneOf(&["DE", "GB", "US"])),
    ("account_name", Text), ("attempt_count", Count), ("attempted", Flag), ("auto_advance", Flag),
    ("billing_reason", OneOf(&["subscription_create", "subscription_cycle"])),
    ("charge", Id("ch_")), ("collection_method", OneOf(&["charge_automatically", "send_invoice"])),
    ("customer_email", Email), ("customer_name", Text),
    ("customer_tax_exempt", OneOf(&["exempt", "none", "reverse"])),
    ("default_payment_method", Id("pm_")), ("discounts", Json("[]")), ("due_date", Time),
    ("ending_balance", Amount), ("metadata", Object(&[("order", Id(""))])), ("number", Id("")),
    ("paid", Flag), ("payment_intent", Id("pi_")), ("period_end", Time), ("period_start", Time),
    ("starting_balance", Amount), ("status_transitions", Object(TRANSITIONS)), ("tax", Amount),
    ("webhooks_delivered_at", Time), ("account_tax_ids", Null), ("application_fee_amount", Null),
    ("custom_fields", Null), ("customer_address", Null), ("customer_phone", Null),
    ("customer_shipping", Null), ("customer_tax_ids", Json("[]")), ("default_source", Null),
    ("default_tax_rates", Json("[]")), ("discount", Null), ("footer", Text),
    ("hosted_invoice_url", Null), ("invoice_pdf", Null), ("last_finalization_error", Null),
    ("next_payment_attempt", Null), ("on_behalf_of", Null),
    ("post_payment_credit_notes_amount", Amount), ("pre_payment_credit_notes_amount", Amount),
    ("receipt_number", Null), ("statement_descriptor", Null),
    ("total_discount_amounts", Json("[]")), ("total_tax_amounts", Json("[]")),
    ("transfer_data", Null),
];

#[rustfmt::skip]
const TRANSITIONS: Fields = &[
    ("finalized_at", Time), ("marked_uncollectible_at", Null), ("paid_at", Time),
    ("voided_at", Null),
];

#[rustfmt::skip]
const LINES: Fields = &[
    ("object", Json(r#""list""#)), ("data", List(LINE)), ("has_more", Json("false")),
    ("total_count", Json("1")),
];

#[rustfmt::skip]
const LINE: Fields = &[
    ("id", Id("il_")), ("object", Json(r#""line_item""#)), ("amount", Amount),
    ("currency", CURRENCY), ("description", Text), ("discountable", Flag),
    ("livemode", Json("true")), ("metadata", Json("{}")),
    ("period", Object(&[("end", Time), ("start", Time)])), ("price", Object(PRICE)),
    ("proration", Flag), ("quantity", Count), ("subscription", Id("sub_")),
    ("tax_amounts", Json("[]")), ("type", OneOf(&["invoiceitem", "subscription"])),
];

#[rustfmt::skip]
const PRICE: Fields = &[
    ("id", Id("price_")), ("object", Json(r#""price""#)), ("active", Flag),
    ("billing_scheme", OneOf(&["per_unit", "tiered"])), ("created", Time), ("currency", CURRENCY),
    ("livemode", Json("true")), ("nickname", Text), ("product", Id("prod_")),
    ("type", OneOf(&["one_time", "recurring"])), ("unit_amount", Amount),
];

#[rustfmt::skip]
const WORDS: &[&str] = &[
    "annual", "backup", "basic", "cloud", "credit", "design", "extra", "garden", "harbour",
    "hosting", "labs", "licence", "market", "monthly", "north", "office", "plan", "premium",
    "renewal", "river", "seats", "storage", "studio", "support", "team", "trial", "usage", "works",
];

const DESCRIPTION_OVERHEAD: usize = r#""description":"","#.len();

/// Exactly `bytes` of JSON members, each followed by a comma: an invoice without its `id`.
pub fn invoice(rng: &mut Rng, bytes: usize) -> String {
    let room = bytes - DESCRIPTION_OVERHEAD;
    let text = members(rng, INVOICE, room);
    let rest = room - text.len();
    format!(r#"{text}"description":"{}","#, &words(rng, rest)[..rest])
}

fn members(rng: &mut Rng, fields: Fields, room: usize) -> String {
    let mut text = String::new();
    for &(key, value) in fields {
        let member = format!("\"{key}\":{},", json(rng, value));
        if text.len() + member.len() > room {
            break;
        }
        text += &member;
    }
    text
}

fn json(rng: &mut Rng, value: Value) -> String {
    match value {
        Amount => (rng.u32(..500) * 50).to_string(),
        Count => rng.u8(1..5).to_string(),
        Email => format!("\"{}{}@example.com\"", words(rng, 1), rng.u16(..)),
        Flag => rng.bool().to_string(),
        Id(prefix) => {
            format!("\"{prefix}{}\"", (0..24).map(|_| rng.alphanumeric()).collect::<String>())
        }
        Json(text) => text.to_owned(),
        List(fields) => format!("[{}]", json(rng, Object(fields))),
        Null => "null".to_owned(),
        Object(fields) => format!("{{{}}}", members(rng, fields, usize::MAX).trim_end_matches(',')),
        OneOf(choices) => format!("\"{}\"", choices[rng.usize(..choices.len())]),
        Text => format!("\"{}\"", words(rng, 3)),
        Time => rng.u32(1_790_000_000..1_790_900_000).to_string(),
    }
}

fn words(rng: &mut Rng, count: usize) -> String {
    (0..count).map(|_| WORDS[rng.usize(..WORDS.len())]).collect::<Vec<_>>().join(" ")
}
