//! The providers that are known by name. Each is a file in `presets/`, with a source's keys.

use crate::source_keys::SourceTable;

macro_rules! presets {
    ($($name:literal),+ $(,)?) => {
        /// Each preset's name and text.
        pub const ALL: &[(&str, &str)] =
            &[$(($name, include_str!(concat!("../presets/", $name, ".toml")))),+];
    };
}

presets![
    "adyen",
    "discord",
    "github",
    "gitlab",
    "hubspot",
    "intercom",
    "iyzico",
    "linear",
    "mailgun",
    "meta",
    "paddle",
    "quickbooks",
    "razorpay",
    "sendgrid",
    "shopify",
    "slack",
    "square",
    "standard_webhooks",
    "stripe",
    "svix",
    "twilio",
    "woocommerce",
    "xero",
    "zendesk",
    "zoom"
];

/// A preset's text. Case, and `-` for `_`, make no difference to the name.
pub fn text(name: &str) -> Result<&'static str, String> {
    let wanted = name.trim().to_ascii_lowercase().replace('-', "_");
    ALL.iter().find(|(name, _)| *name == wanted).map(|(_, text)| *text).ok_or_else(|| {
        let names: Vec<_> = ALL.iter().map(|(name, _)| *name).collect();
        format!("unknown provider {name:?}; the presets are {}", names.join(", "))
    })
}

/// A preset's keys. If it names a `provider` itself, that preset fills in what it leaves out.
pub(crate) fn table(name: &str) -> Result<SourceTable, String> {
    let keys: SourceTable =
        toml::from_str(text(name)?).map_err(|error| format!("the preset {name}: {error}"))?;
    match keys.provider.clone() {
        Some(base) => Ok(keys.over(table(base.get_ref())?)),
        None => Ok(keys),
    }
}
