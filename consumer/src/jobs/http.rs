//! HTTP calls, with the limits that handlers and fetches share.

use std::error::Error;
use std::time::Duration;

use hookgate_core::config::{ConfigError, Origin};
use reqwest::header::RETRY_AFTER;
use reqwest::{Client, Request, RequestBuilder, StatusCode, redirect};

const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);
const EXCERPT_BYTES: usize = 200;
const SHORTEST_CREDENTIAL: usize = 8;

#[derive(Debug)]
pub struct FailedCall {
    /// As the metrics name it.
    pub result: &'static str,
    pub reason: String,
    /// What the other side said, which may be a customer's data and so is never logged.
    pub excerpt: String,
    pub retry_after: Option<Duration>,
}

impl From<String> for FailedCall {
    fn from(reason: String) -> Self {
        Self { result: "failed", reason, excerpt: String::new(), retry_after: None }
    }
}

/// It has no timeout, so each request sets its own.
pub fn client(origin: &Origin) -> Result<Client, ConfigError> {
    let builder = Client::builder().redirect(redirect::Policy::none());
    let builder = builder.user_agent(concat!("hookgate/", env!("CARGO_PKG_VERSION")));
    builder.build().map_err(|error| origin.error(format!("cannot set up HTTP: {error}")))
}

pub struct Answer {
    pub status: StatusCode,
    /// Cut off once it is past the limit.
    pub body: Vec<u8>,
    retry_after: Option<Duration>,
    /// Those of the request, which an error page may repeat.
    credentials: Vec<String>,
}

pub async fn send(request: RequestBuilder, max_bytes: usize) -> Result<Answer, FailedCall> {
    let exchange = async {
        let (client, request) = request.build_split();
        let request = request?;
        let credentials = credentials_of(&request);
        let mut response = client.execute(request).await?;
        let retry_after =
            response.headers().get(RETRY_AFTER).and_then(|value| retry_after(value.to_str().ok()?));
        let mut answer =
            Answer { status: response.status(), body: Vec::new(), retry_after, credentials };
        while answer.body.len() <= max_bytes
            && let Some(chunk) = response.chunk().await?
        {
            answer.body.extend_from_slice(&chunk);
        }
        Ok(answer)
    };
    exchange.await.map_err(|error: reqwest::Error| {
        // The URL may hold a secret.
        let error = error.without_url();
        let causes = std::iter::successors(Some(&error as &dyn Error), |error| (*error).source());
        causes.map(ToString::to_string).collect::<Vec<_>>().join(": ").into()
    })
}

impl Answer {
    pub fn successful(self) -> Result<Vec<u8>, FailedCall> {
        let result = match self.status.as_u16() {
            200..300 => return Ok(self.body),
            429 => "throttled",
            403 | 503 if self.retry_after.is_some() => "throttled",
            401 | 403 => "unauthorized",
            _ => "failed",
        };
        // A refusal of credentials may repeat them in a form that cannot be recognised.
        let is_shown = result != "unauthorized" && !self.body.is_empty();
        let excerpt = if is_shown { format!(": {:?}", self.excerpt()) } else { String::new() };
        Err(FailedCall {
            result,
            reason: format!("HTTP {}", self.status),
            excerpt,
            retry_after: self.retry_after,
        })
    }

    fn excerpt(&self) -> String {
        let text = String::from_utf8_lossy(&self.body).into_owned();
        let hide = |text: String, credential: &String| text.replace(credential, "[hidden]");
        let text = self.credentials.iter().fold(text, hide);
        text[..text.floor_char_boundary(EXCERPT_BYTES)].to_owned()
    }
}

/// The pieces of the URL and of the sensitive headers that are long enough to be a secret.
fn credentials_of(request: &Request) -> Vec<String> {
    let headers = request.headers().values().filter(|value| value.is_sensitive());
    let words =
        headers.filter_map(|value| value.to_str().ok()).flat_map(|value| value.split([' ', ',']));
    let url = request.url();
    let in_url = [url.path(), url.query().unwrap_or_default()];
    let pieces = words.chain(in_url.into_iter().flat_map(|part| part.split(['/', '&', '='])));
    pieces.filter(|piece| piece.len() >= SHORTEST_CREDENTIAL).map(String::from).collect()
}

/// Seconds, or an HTTP date.
fn retry_after(value: &str) -> Option<Duration> {
    let until = |date: jiff::Timestamp| {
        Duration::try_from(date.duration_since(jiff::Timestamp::now())).ok()
    };
    let wait = match value.trim().parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => until(jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(value).ok()?),
    };
    wait.map(|wait| wait.min(LONGEST_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_is_capped() {
        assert_eq!(retry_after("2.0"), Some(Duration::from_secs(2)));
        assert_eq!(retry_after("Fri, 31 Dec 2100 23:59:59 GMT"), Some(LONGEST_RETRY_AFTER));
        assert_eq!([retry_after("-1"), retry_after("soon")], [None, None]);
    }
}
