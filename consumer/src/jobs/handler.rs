//! Posts an event to the user's handler, signed as Standard Webhooks.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use hmac::{Hmac, KeyInit, Mac};
use hookgate_core::config::{ConfigError, ExposeSecret, HandlerConfig, Origin};
use hookgate_core::envelope::header;
use hookgate_store::jobs::{Job, Queue, digest};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::{Client, Url};
use sha2::Sha256;

use super::http::{self, FailedCall};

const MAX_ANSWER_BYTES: usize = 64 * 1024;
/// What the CloudEvents HTTP binding escapes in a header, besides all that is not ASCII.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%');

pub struct Handler {
    client: Client,
    url: Url,
    timeout: Duration,
    mac: Hmac<Sha256>,
}

impl Handler {
    pub fn new(
        origin: &Origin,
        source: &str,
        config: &HandlerConfig,
        client: Client,
    ) -> Result<Self, ConfigError> {
        let key = |name| format!("the {name} of handler {} in sources.{source}", config.name);
        let url = Url::parse(origin.secret(&key("url"), &config.url)?.expose_secret()).ok();
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
        let expected =
            |span, name, form| origin.error_at(span, format!("{} must be {form}", key(name)));
        let url = url.ok_or_else(|| expected(config.url.span(), "url", "an http or https URL"))?;
        let secret = origin.secret(&key("secret"), &config.secret)?;
        let encoded =
            secret.expose_secret().trim().trim_start_matches("whsec_").trim_end_matches('=');
        let bytes = STANDARD_NO_PAD.decode(encoded).ok().filter(|bytes| !bytes.is_empty());
        let form = "whsec_ and then base64, as from `echo whsec_$(openssl rand -base64 32)`";
        let bytes = bytes.ok_or_else(|| expected(config.secret.span(), "secret", form))?;
        Ok(Self {
            client,
            timeout: config.pace().timeout.0,
            url,
            mac: Hmac::new_from_slice(&bytes).expect("HMAC takes any key"),
        })
    }

    pub async fn call(&self, queue: &Queue, job: &Job) -> Result<(), FailedCall> {
        let (envelope, mut headers) = (job.envelope()?, Vec::new());
        envelope.write_headers(&queue.source, |name, value| {
            headers.push((name.to_owned(), String::from_utf8_lossy(value).into_owned()));
        });
        // Made of the event alone, so it survives even the loss of the job.
        let name = match headers.iter().find(|(name, _)| name == header::REPLAY) {
            // The handler has done the work under the first key, and would skip it.
            Some((_, label)) => &format!("{} {label}", queue.name),
            None => &queue.name,
        };
        let id = format!("msg_{}", hex::encode(digest([&queue.source, name, &envelope.event_id])));
        let time = jiff::Timestamp::now().as_second();
        let mac = self.mac.clone().chain_update(format!("{id}.{time}.")).chain_update(&job.body);
        let signature = format!("v1,{}", STANDARD.encode(mac.finalize().into_bytes()));
        let mut signature = HeaderValue::try_from(signature).expect("base64 fits in a header");
        signature.set_sensitive(true);
        let content_type = HeaderValue::from_str(&envelope.content_type);
        let mut request = (self
            .client
            .post(self.url.clone())
            .timeout(self.timeout)
            .body(job.body.clone()))
        .header(CONTENT_TYPE, content_type.unwrap_or(HeaderValue::from_static("application/json")))
        .header("webhook-id", id)
        .header("webhook-timestamp", time)
        .header("webhook-signature", signature);
        for (name, value) in &headers {
            let name = match name.strip_prefix("ce_") {
                Some(attribute) => format!("ce-{attribute}"),
                None if name == header::TRACE_PARENT => name.clone(),
                None => continue,
            };
            request = request.header(name, utf8_percent_encode(value, ESCAPED).to_string());
        }
        http::send(request, MAX_ANSWER_BYTES).await?.successful().map(drop)
    }
}
