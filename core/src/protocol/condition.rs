//! The `when` of a rule or a handshake.

use std::collections::BTreeMap;

use super::context::Context;
use crate::json::Paths;
use crate::values::{Glob, List, Template, Word};

/// Templates, each with the patterns that its value must match.
#[derive(Debug, Default)]
pub(crate) struct Conditions(Vec<(Template, List<Glob>)>);

impl Conditions {
    pub fn new(table: BTreeMap<String, List<Glob>>, paths: &mut Paths) -> Result<Self, String> {
        let conditions = table.into_iter().map(|(text, globs)| {
            let mut template: Template = text.parse()?;
            if template.holes().next().is_none() {
                return Err(format!("in `when`, {text:?} is no pointer and has no hole"));
            }
            template.bind("when", &[Word::Body], paths)?;
            Ok((template, globs))
        });
        conditions.collect::<Result<_, _>>().map(Self)
    }

    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        self.0.iter().map(|(template, _)| template)
    }

    pub fn hold<'a>(&'a self, context: &Context<'a, '_>) -> bool {
        self.hold_where(context, |_| true)
    }

    /// Checks only the conditions whose template is `chosen`.
    pub fn hold_where<'a>(
        &'a self,
        context: &Context<'a, '_>,
        chosen: impl Fn(&Template) -> bool,
    ) -> bool {
        self.0.iter().filter(|(template, _)| chosen(template)).all(|(template, globs)| {
            context.text_or_json(template).is_some_and(|value| globs.matches(&value))
        })
    }
}
