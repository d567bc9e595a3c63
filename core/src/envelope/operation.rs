//! What an operator asks of the consumer. It travels on `.raw`, so that it is ordered among its
//! record's events and takes effect again after Postgres is restored.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::step::Step;
use super::{Effect, Envelope};

/// Starts the ID of every erasure.
pub const ERASURE_ID_PREFIX: &str = "hookgate:erase:";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Operation {
    pub action: Action,
    /// The event that it is about, which has the same record. The message's body is this event's.
    pub event: Envelope<'static>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Only enters the ledger, so that a delivery with its ID is a duplicate.
    Remember,
    /// Puts the event to the guard.
    Offer,
    /// If the row holds this event, makes the row of it afresh, whatever the versions.
    Correct,
    /// Makes the row of this event afresh, whatever it holds.
    Force,
    /// If the row holds this event, which is another record's, lets any event replace it.
    Disown,
    /// Removes a row that is still disowned.
    Void,
    Erase,
    /// Runs one step again, if its dead letter is still there. `outcome` is the event's own.
    Redrive {
        step: Step,
        outcome: String,
    },
    Discard {
        step: Step,
    },
    Replay {
        handler: String,
    },
}

impl Action {
    /// Whether its event may become the record's row.
    pub fn offers_event(&self) -> bool {
        matches!(
            self,
            Self::Offer | Self::Correct | Self::Force | Self::Redrive { step: Step::Record, .. }
        )
    }

    /// The step whose dead letter it removes.
    pub fn takes_letter_of(&self) -> Option<&Step> {
        match self {
            Self::Redrive { step, .. } | Self::Discard { step } => Some(step),
            _ => None,
        }
    }

    /// The one step that it runs again for its event.
    pub fn reruns(&self) -> Option<Step> {
        match self {
            Self::Redrive { step, .. } => Some(step.clone()),
            Self::Replay { handler } => Some(Step::Handler(handler.clone())),
            _ => None,
        }
    }

    /// The outcome that its event had at its first delivery, if it says.
    pub fn first_outcome(&self) -> Option<&str> {
        if let Self::Redrive { outcome, .. } = self { Some(outcome) } else { None }
    }

    /// Whether it is still carried out once its record is erased. These only remove data.
    pub fn outlasts_erasure(&self) -> bool {
        matches!(
            self,
            Self::Erase | Self::Discard { .. } | Self::Redrive { step: Step::Table(_), .. }
        )
    }
}

/// What the headers need besides the event's effect.
#[derive(Serialize, Deserialize)]
struct Wire(Action, String, String, i64);

impl Operation {
    /// An ID for the command of this name, the same whenever the parts are.
    pub fn id(command: &str, parts: &[&str]) -> String {
        let digest = Sha256::digest(serde_json::to_vec(parts).expect("texts serialize"));
        format!("hookgate:{command}:{}", hex::encode(&digest[..16]))
    }

    /// The envelope that carries it, with the type `hookgate.<command>`.
    pub fn envelope(self, command: &str, id: String, now_us: i64) -> Envelope<'static> {
        Envelope {
            event_id: id.into(),
            event_type: format!("hookgate.{command}").into(),
            received_us: now_us,
            content_type: self.event.content_type.clone(),
            record: self.event.record.clone(),
            kept: self.event.kept.clone(),
            effect: Effect::Operation(Box::new(self)),
        }
    }

    /// JSON without a space.
    pub(crate) fn word(&self) -> String {
        let Envelope { event_id, event_type, received_us, .. } = &self.event;
        let wire =
            Wire(self.action.clone(), event_id.to_string(), event_type.to_string(), *received_us);
        serde_json::to_string(&wire).expect("texts serialize").replace(' ', r"\u0020")
    }

    /// `carrier` has the event's effect.
    pub(crate) fn from_word(word: &str, carrier: &Envelope<'_>) -> Option<Self> {
        let Wire(action, id, event_type, received_us) = serde_json::from_str(word).ok()?;
        let event = Envelope {
            event_id: id.into(),
            event_type: event_type.into(),
            received_us,
            ..carrier.clone().into_owned()
        };
        Some(Self { action, event })
    }
}
