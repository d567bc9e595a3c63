//! Handshakes, which are requests that test the endpoint, and the replies to them and to events.

use super::body::Body;
use super::condition::Conditions;
use super::context::{Context, Quoting};
use super::request::Head;
use crate::crypto::{Algorithm, Encoding, Mac};
use crate::json::Paths;
use crate::source_keys::{Answer, Auth, HandshakeTable, ReplyTable};
use crate::values::{List, Template, Word, is_header_name};

/// The most that is read of a body that may be an unsigned handshake.
pub(crate) const MAX_UNSIGNED_BYTES: usize = 1024;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reply {
    pub status: u16,
    pub content_type: Option<String>,
    pub body: String,
    /// Valid names, and values without control characters.
    pub headers: Vec<(String, String)>,
}

impl Reply {
    /// The reply to events, which is the same for all of them.
    pub(super) fn fixed(table: ReplyTable) -> Result<Self, String> {
        check(&table)?;
        if templates(&table).any(|template| template.holes().next().is_some()) {
            return Err("only a handshake's `reply` can have holes".into());
        }
        Self::new(&table, |template, _| Some(template.to_string()))
            .ok_or_else(|| "a header of `reply` has a control character".into())
    }

    fn new<'a>(
        table: &'a ReplyTable,
        fill: impl Fn(&'a Template, Quoting) -> Option<String>,
    ) -> Option<Self> {
        let quoting = if is_json(table) { Quoting::Json } else { Quoting::None };
        let body = table.body.as_ref().map_or(Some(String::new()), |body| fill(body, quoting))?;
        let headers = table.headers.iter().map(|(name, template)| {
            let value =
                fill(template, Quoting::None).filter(|value| !value.contains(char::is_control));
            Some((name.clone(), value?))
        });
        Some(Self {
            status: table.status.unwrap_or(200),
            content_type: table
                .content_type
                .clone()
                .or((!body.is_empty()).then(|| "text/plain".into())),
            body,
            headers: headers.collect::<Option<_>>()?,
        })
    }
}

fn is_json(reply: &ReplyTable) -> bool {
    reply.content_type.as_deref().is_some_and(|name| name.starts_with("application/json"))
}

fn templates(reply: &ReplyTable) -> impl Iterator<Item = &Template> {
    reply.body.iter().chain(reply.headers.values())
}

fn check(reply: &ReplyTable) -> Result<(), String> {
    let content_type = reply.content_type.as_deref().unwrap_or("text/plain");
    let echoes = reply.body.iter().any(|body| body.holes().next().is_some());
    if !(200..300).contains(&reply.status.unwrap_or(200)) {
        Err("`reply.status` must be from 200 to 299".into())
    } else if !reply.headers.keys().all(|name| is_header_name(name))
        || content_type.contains(char::is_control)
    {
        Err("`reply` has an invalid header".into())
    } else if echoes && !is_json(reply) && !content_type.starts_with("text/plain") {
        Err("a `reply` that repeats the sender's text must be text/plain or application/json"
            .into())
    } else {
        Ok(())
    }
}

#[derive(Debug)]
pub(crate) struct Handshake {
    pub method: String,
    when: Conditions,
    unless: List<Template>,
    pub auth: Auth,
    answer: Option<Answer>,
    reply: ReplyTable,
    reads_fields: bool,
}

impl Handshake {
    pub fn new(
        table: HandshakeTable,
        takes_events: impl Fn(&str) -> bool,
        paths: &mut Paths,
    ) -> Result<Self, String> {
        let HandshakeTable { method, when, mut unless, mut auth, mut answer, mut reply } = table;
        check(&reply)?;
        let method = method.map_or("POST".into(), |method| method.to_ascii_uppercase());
        if when.is_empty() && unless.is_empty() && takes_events(&method) {
            return Err("a `handshake` without `when` would swallow every event".into());
        }
        let is_signed = matches!(auth, Auth::Signed);
        match &answer {
            Some(answer) if !is_signed && answer.derive.is_none() => {
                return Err(
                    "an unsigned `handshake` with an `answer` would sign forgeries; set `derive`"
                        .into(),
                );
            }
            None if templates(&reply).any(|template| template.has(Word::Answer)) => {
                return Err("`handshake.reply` has {answer}, but there is no `answer`".into());
            }
            _ => {}
        }
        let when = Conditions::new(when, paths)?;
        let token = match &mut auth {
            Auth::Token(template) => Some(template),
            _ => None,
        };
        let mut reads_fields = when.templates().any(Template::reads_fields);
        for template in unless
            .iter_mut()
            .chain(token)
            .chain(answer.as_mut().map(|answer| &mut answer.of))
            .chain(reply.body.iter_mut().chain(reply.headers.values_mut()))
        {
            template.bind("handshake", &[Word::Body, Word::Answer], paths)?;
            reads_fields |= template.reads_fields();
        }
        Ok(Self { method, when, unless, auth, answer, reply, reads_fields })
    }

    pub fn is_signed(&self) -> bool {
        matches!(self.auth, Auth::Signed)
    }

    /// Whether the request could be this handshake, going by all but its body.
    pub fn may_match(&self, head: Head<'_>) -> bool {
        let is_of_head =
            |template: &Template| !template.reads_fields() && !template.has(Word::Body);
        head.method == self.method && self.when.hold_where(&Context::new(head, None), is_of_head)
    }

    /// What to fill the reply from, if the request is this handshake.
    pub fn matches<'a>(&'a self, head: Head<'a>, body: &'a Body<'_>) -> Option<Context<'a, 'a>> {
        if !self.may_match(head) {
            return None;
        }
        let item = if self.reads_fields { Some(body.document().ok()?.root()) } else { None };
        let context = Context { bytes: body.sent, ..Context::new(head, item) };
        let is_there = |template| context.text_or_json(template).is_some();
        (self.when.hold(&context) && !self.unless.iter().any(is_there)).then_some(context)
    }

    /// `None` if the request lacks something that the reply repeats.
    pub fn reply<'a>(&'a self, context: Context<'a, 'a>, key: Option<&[u8]>) -> Option<Reply> {
        let answer = match &self.answer {
            Some(Answer { of, derive, encoding }) => {
                let mut mac = Mac::new(Algorithm::HmacSha256, key?);
                if let Some(label) = derive {
                    mac = mac.with_tag(&[label.as_bytes().into()], |key| {
                        Mac::new(Algorithm::HmacSha256, key)
                    });
                }
                let challenge = context.fill(of, Quoting::None)?;
                mac.with_tag(&[challenge.as_bytes().into()], |tag| {
                    encoding.unwrap_or(Encoding::Hex).encode(tag)
                })
            }
            None => String::new(),
        };
        let context = Context { answer: &answer, ..context };
        let mut reply = Reply::new(&self.reply, |template, quoting| {
            Some(context.fill(template, quoting)?.into())
        })?;
        reply.headers.push(("x-content-type-options".into(), "nosniff".into()));
        Some(reply)
    }
}
