//! Records come in families of eleven, some of which refer to each other.
//!
//! A state on the way may break a constraint of the user's tables, but the last states never do.
//! That holds whichever events of the spooled source are lost, since nothing refers to its records,
//! and all their states refer to an account that is there in the end.

use fastrand::Rng;

use super::{EVENTS_PER_RECORD, Event, Source};

pub const EVENTS_PER_FAMILY: u32 = RECORDS_PER_FAMILY * EVENTS_PER_RECORD;
const RECORDS_PER_FAMILY: u32 = ROLES.len() as u32;
/// How many head accounts in a row each have the one before as their parent.
const CHAIN_LENGTH: u32 = 4;

const ROLES: [Role; 11] = {
    use Role::*;
    [
        Customer,
        Contact,
        Ticket,
        Invoice,
        Subscription,
        Customer,
        Contact,
        Ticket,
        Report,
        Branch,
        Head,
    ]
};

/// What a record is in its family.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Customer,
    Contact,
    Report,
    /// Refers to the head, which is of another source.
    Ticket,
    /// An account that is there in the end. Halfway, it takes the branch's email address.
    Head,
    /// An account whose parent is the head.
    Branch,
    /// Moves between the two accounts.
    Subscription,
    /// Refers to the subscription.
    Invoice,
}

impl Role {
    pub fn of_record(record: u32) -> Self {
        ROLES[(record % RECORDS_PER_FAMILY) as usize]
    }

    pub fn source(self) -> Source {
        match self {
            Self::Customer => Source::Counter,
            Self::Contact => Source::Timestamp,
            Self::Report => Source::Slow,
            Self::Ticket => Source::Spooled,
            Self::Head | Self::Branch | Self::Subscription | Self::Invoice => Source::Billing,
        }
    }

    /// What its events' types start with.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Customer => "customer",
            Self::Contact => "contact",
            Self::Report => "report",
            Self::Ticket => "ticket",
            Self::Head | Self::Branch => "account",
            Self::Subscription => "subscription",
            Self::Invoice => "invoice",
        }
    }
}

pub fn record_id(record: u32) -> String {
    format!("{}_{record}", &Role::of_record(record).noun()[..3])
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Family {
    number: u32,
    loses_branch: bool,
    loses_subscription: bool,
    /// The branch takes the head's address in return, so neither row can simply go first.
    swaps_emails: bool,
}

impl Family {
    pub fn of_record(record: u32, seed: u64) -> Self {
        let number = record / RECORDS_PER_FAMILY;
        let mut rng = Rng::with_seed(seed ^ !u64::from(number));
        let [loses_branch, loses_subscription, swaps_emails] = [(); 3].map(|()| rng.u8(..4) == 0);
        Self { number, loses_branch, loses_subscription, swaps_emails }
    }

    /// Whether the record ends as deleted. `None` where no constraint depends on it.
    pub fn ends_deleted(self, role: Role) -> Option<bool> {
        match role {
            Role::Customer | Role::Contact | Role::Report | Role::Ticket => None,
            Role::Head => Some(false),
            Role::Branch => Some(self.loses_branch),
            Role::Subscription | Role::Invoice => Some(self.loses_subscription),
        }
    }

    /// The fields of the event's state that are under a foreign key or must be unique.
    pub fn constrained_fields(self, event: &Event) -> Vec<(&'static str, Option<String>)> {
        let is_late = event.step() >= EVENTS_PER_RECORD / 2;
        let email = |name| ("email", Some(format!("{name}{}@example.com", self.number)));
        let link = |field, role| (field, Some(member(self.number, role)));
        match event.role() {
            Role::Customer | Role::Contact | Role::Report => vec![],
            Role::Ticket => vec![link("account", Role::Head)],
            Role::Head => {
                let has_parent = !self.number.is_multiple_of(CHAIN_LENGTH);
                let parent = has_parent.then(|| member(self.number - 1, Role::Head));
                vec![("parent", parent), email(if is_late { "sales" } else { "office" })]
            }
            Role::Branch => {
                let next = if self.swaps_emails { "office" } else { "shop" };
                vec![link("parent", Role::Head), email(if is_late { next } else { "sales" })]
            }
            Role::Subscription => {
                let is_at_head = is_late == self.loses_branch;
                vec![link("account", if is_at_head { Role::Head } else { Role::Branch })]
            }
            Role::Invoice => vec![link("subscription", Role::Subscription)],
        }
    }
}

fn member(family: u32, role: Role) -> String {
    let place = ROLES.iter().position(|&other| other == role).expect("a family has every role");
    record_id(family * RECORDS_PER_FAMILY + place as u32)
}
