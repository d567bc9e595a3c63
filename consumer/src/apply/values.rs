//! The values of a statement's parameters, for one event.

use std::borrow::Cow;
use std::cell::LazyCell;

use hookgate_core::config::{EventValue, Param};
use hookgate_core::envelope::{Action, Effect, Outcome, Shape};
use hookgate_core::fields::Fields;
use hookgate_core::payload;

use crate::delivery::Delivery;

/// `form_field` holds the JSON of a form body.
pub fn values<'a>(
    params: &[Param],
    (delivery, outcome): (&'a Delivery<'a>, Outcome),
    form_field: Option<&str>,
) -> Vec<Option<Cow<'a, str>>> {
    let envelope = delivery.envelope.event();
    let outcome =
        delivery.envelope.action().and_then(Action::first_outcome).unwrap_or(outcome.name());
    let record = envelope.record.as_ref();
    let change = if let Effect::Change(change) = &envelope.effect { Some(change) } else { None };
    let fields = LazyCell::new(|| Fields::of(envelope, &delivery.body, form_field));
    let value = |param: &Param| -> Option<Cow<'a, str>> {
        Some(match param {
            Param::Field(pointer) => fields.as_ref()?.text(pointer)?.into(),
            Param::Value(EventValue::Body) => fields.as_ref()?.json().to_owned().into(),
            Param::Value(EventValue::EventId) => (*envelope.event_id).into(),
            Param::Value(EventValue::EventType) => (*envelope.event_type).into(),
            Param::Value(EventValue::Tenant) => (*record?.tenant).into(),
            Param::Value(EventValue::Kind) => (*record?.kind).into(),
            Param::Value(EventValue::RecordId) => (*record?.id).into(),
            Param::Value(EventValue::Version) => change?.version.to_string().into(),
            Param::Value(EventValue::Outcome) => outcome.into(),
            Param::Value(EventValue::ReceivedAt) => {
                jiff::Timestamp::from_microsecond(envelope.received_us).ok()?.to_string().into()
            }
            Param::Value(EventValue::State) => {
                let change = change.filter(|change| change.shape != Shape::Delete)?;
                payload::read(&change.locator, &delivery.body).ok()?.state
            }
        })
    };
    params.iter().map(value).collect()
}
