//! A request, as much of it as a source needs.

use std::borrow::Cow;

/// A request's headers.
pub trait Headers {
    /// Every value of one header, in the order sent.
    fn values(&self, lowercase_name: &str) -> impl Iterator<Item = &[u8]>;
}

impl<N: AsRef<str>, V: AsRef<[u8]>> Headers for Vec<(N, V)> {
    fn values(&self, lowercase_name: &str) -> impl Iterator<Item = &[u8]> {
        let named =
            self.iter().filter(|(name, _)| name.as_ref().eq_ignore_ascii_case(lowercase_name));
        named.map(|(_, value)| value.as_ref())
    }
}

pub struct Request<'a, H> {
    pub method: &'a str,
    /// The path and the query.
    pub target: &'a str,
    pub headers: &'a H,
    /// As sent, so still compressed if it was.
    pub body: &'a [u8],
    pub received_us: i64,
}

/// `Headers` as a trait object, which keeps the type parameter out of the other modules.
trait Lookup {
    fn first(&self, name: &str) -> Option<&[u8]>;
    fn disagrees(&self, name: &str) -> bool;
}

impl<H: Headers> Lookup for H {
    fn first(&self, name: &str) -> Option<&[u8]> {
        self.values(name).next()
    }

    fn disagrees(&self, name: &str) -> bool {
        let mut values = self.values(name);
        values.next().is_some_and(|first| values.any(|value| value != first))
    }
}

/// A request without its body.
#[derive(Clone, Copy)]
pub(crate) struct Head<'a> {
    pub method: &'a str,
    pub target: &'a str,
    pub received_us: i64,
    headers: &'a dyn Lookup,
}

impl<'a> Head<'a> {
    pub fn of<H: Headers>(request: &Request<'a, H>) -> Self {
        let Request { method, target, headers, received_us, .. } = *request;
        Self { method, target, received_us, headers }
    }

    pub fn header(&self, name: &str) -> Option<&'a str> {
        str::from_utf8(self.headers.first(name)?.trim_ascii()).ok()
    }

    pub fn has_header(&self, name: &str) -> bool {
        self.headers.first(name).is_some()
    }

    /// Whether the header is repeated with different values.
    pub fn is_ambiguous(&self, name: &str) -> bool {
        self.headers.disagrees(name)
    }

    pub fn query(&self) -> Option<&'a str> {
        self.target.split_once('?').map(|(_, query)| query)
    }

    pub fn parameter(&self, name: &str) -> Option<Cow<'a, str>> {
        let mut parameters = form_urlencoded::parse(self.query()?.as_bytes());
        parameters.find_map(|(key, value)| (key == name).then_some(value))
    }

    /// The URL that the sender used, going by `public_url` or else the Host header.
    pub fn url(&self, public_url: Option<&str>) -> Option<String> {
        Some(match (public_url, self.query()) {
            (Some(url), Some(query)) => [url, "?", query].concat(),
            (Some(url), None) => url.to_owned(),
            (None, _) => ["https://", self.header("host")?, self.target].concat(),
        })
    }
}
