//! A request's body, inflated and parsed only when something asks for it, and then once.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::io::Read;

use flate2::read::MultiGzDecoder;

use super::request::Head;
use crate::form::Form;
use crate::json::{Item, Matches, Paths};
use crate::payload::{Format, PayloadError, text_of};

pub(crate) const JSON: &str = "application/json";
pub(crate) const FORM: &str = "application/x-www-form-urlencoded";

#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum BodyError {
    #[error("the body is too large once inflated")]
    TooLarge,
    #[error("the body is not the gzip that Content-Encoding announces")]
    NotGzip,
    #[error(transparent)]
    Payload(#[from] PayloadError),
}

/// What a source's keys say about reading its bodies.
#[derive(Debug)]
pub(super) struct BodySettings {
    /// Every place in the JSON that the source reads, so that one pass finds them all.
    pub paths: Paths,
    /// The limit on a body once it is inflated.
    pub max_bytes: usize,
    /// The field that holds the JSON of a form.
    pub form_field: Option<String>,
}

pub(crate) struct Body<'a> {
    pub sent: &'a [u8],
    head: Head<'a>,
    settings: &'a BodySettings,
    inflated: OnceCell<Result<Option<Vec<u8>>, BodyError>>,
    form: OnceCell<Option<Form>>,
    document: OnceCell<Result<Document<'a>, BodyError>>,
}

pub(crate) struct Document<'a> {
    /// The body as JSON. A form becomes an object with only the fields that the source reads.
    pub text: Cow<'a, str>,
    pub format: Format<'a>,
    pub scan: Matches,
}

impl Document<'_> {
    pub fn root(&self) -> Item<'_, '_> {
        self.scan.root(&self.text)
    }
}

impl<'a> Body<'a> {
    pub(super) fn new(sent: &'a [u8], head: Head<'a>, settings: &'a BodySettings) -> Self {
        Self {
            sent,
            head,
            settings,
            inflated: OnceCell::new(),
            form: OnceCell::new(),
            document: OnceCell::new(),
        }
    }

    /// The event's bytes if no inflating is needed. A GET carries them as its query.
    fn uncompressed(&self) -> &'a [u8] {
        match self.head.method {
            "GET" if self.sent.is_empty() => self.head.query().unwrap_or_default().as_bytes(),
            _ => self.sent,
        }
    }

    fn inflated(&self) -> Result<Option<&[u8]>, BodyError> {
        let inflated = self.inflated.get_or_init(|| {
            let encoding = self.head.header("content-encoding").unwrap_or_default();
            let is_gzip = ["gzip", "x-gzip"].iter().any(|name| encoding.eq_ignore_ascii_case(name));
            is_gzip.then(|| inflate(self.sent, self.settings.max_bytes)).transpose()
        });
        inflated.as_ref().map(Option::as_deref).map_err(Clone::clone)
    }

    pub fn plain(&self) -> Result<&[u8], BodyError> {
        Ok(self.inflated()?.unwrap_or(self.uncompressed()))
    }

    /// What goes on the topic: the plain bytes, or those sent if they do not inflate.
    pub fn whole(&self) -> Cow<'a, [u8]> {
        match self.inflated() {
            Ok(Some(inflated)) => inflated.to_vec().into(),
            _ => self.uncompressed().into(),
        }
    }

    pub fn form(&self) -> Option<&Form> {
        let parse = || text_of(self.plain().ok()?).ok().map(Form::parse);
        self.form.get_or_init(|| self.is_form().then(parse)?).as_ref()
    }

    fn is_form(&self) -> bool {
        let content_type = self.head.header("content-type").unwrap_or_default();
        let media_type = content_type.split(';').next().unwrap_or_default().trim();
        let says_form = media_type.eq_ignore_ascii_case(FORM) || self.head.method == "GET";
        // curl and others label anything as a form unless told otherwise.
        says_form && self.plain().is_ok_and(looks_like_form)
    }

    pub fn document(&self) -> Result<&Document<'a>, BodyError> {
        self.document.get_or_init(|| self.parse()).as_ref().map_err(Clone::clone)
    }

    fn parse(&self) -> Result<Document<'a>, BodyError> {
        let BodySettings { form_field, paths, .. } = self.settings;
        let field = |form: &Form| {
            form_field.as_deref().and_then(|name| Some((name, form.get(name)?.to_owned())))
        };
        let (format, text) = match (self.form(), self.inflated()?) {
            (Some(form), _) => match field(form) {
                Some((name, json)) => (Format::FormField(name), json.into()),
                None => (Format::Form, form.to_json(|name| paths.reads_member(name)).into()),
            },
            (None, Some(inflated)) => (Format::Json, text_of(inflated)?.to_owned().into()),
            (None, None) => (Format::Json, Cow::from(text_of(self.uncompressed())?)),
        };
        let scan = Matches::new(&text, paths).map_err(PayloadError::from)?;
        Ok(Document { text, format, scan })
    }
}

/// Whether it starts with a name and `=`, as neither JSON nor XML can.
pub(crate) fn looks_like_form(body: &[u8]) -> bool {
    let name = memchr::memchr(b'=', body).map(|end| &body[..end]);
    name.is_some_and(|name| {
        !name.starts_with(b"[") && !name.iter().any(|byte| b"{\"<".contains(byte))
    })
}

fn inflate(compressed: &[u8], limit: usize) -> Result<Vec<u8>, BodyError> {
    let mut inflated = Vec::new();
    let mut decoder = MultiGzDecoder::new(compressed).take(limit as u64 + 1);
    decoder.read_to_end(&mut inflated).map_err(|_| BodyError::NotGzip)?;
    if inflated.len() > limit { Err(BodyError::TooLarge) } else { Ok(inflated) }
}
