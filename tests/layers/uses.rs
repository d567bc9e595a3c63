//! Works out which module each path leads to, and so which siblings use which.

use std::collections::BTreeMap;

use crate::modules::{Modules, Names};

/// For each module, the siblings that it uses, each with one example of where it does.
pub type Uses = BTreeMap<String, BTreeMap<String, String>>;

pub fn between_siblings(modules: &Modules) -> Uses {
    let mut uses = Uses::new();
    for (user, module) in modules {
        for path in &module.mentions {
            let mut resolver = Resolver { modules, user, looking_up: Vec::new() };
            let Some(target) = resolver.resolve(user, path) else { continue };
            // A lone name is a variable or a function, even if a module has that name too.
            if path.len() == 1 && modules.contains_key(&target) {
                continue;
            }
            // The siblings are the two modules at which the ways from the root part.
            let Some(fork) = user.iter().zip(&target).position(|(a, b)| a != b) else { continue };
            if modules.contains_key(&target[..=fork]) {
                let example = format!("{} has {}", user.join("::"), path.join("::"));
                let used = uses.entry(user[..=fork].join("::")).or_default();
                let known = used.entry(target[..=fork].join("::")).or_default();
                // The longest shows the whole path, and not only an imported name.
                if example.len() > known.len() {
                    *known = example;
                }
            }
        }
    }
    uses
}

struct Resolver<'a> {
    modules: &'a Modules,
    /// The module that mentions the path.
    user: &'a Names,
    /// The look-ups under way. Imports can lead back to themselves, as `use anyhow::anyhow` does.
    looking_up: Vec<Names>,
}

impl Resolver<'_> {
    /// Turns a path written in `module` into one from the root. `None` if it leaves the crate.
    ///
    /// It follows the re-exports of the user's ancestors alone: a path through any other module
    /// is a use of that module, wherever the item is defined.
    fn resolve(&mut self, module: &Names, path: &[String]) -> Option<Names> {
        let mut at = module.clone();
        for (index, name) in path.iter().enumerate() {
            match &name[..] {
                "crate" => at.clear(),
                "super" => drop(at.pop()),
                "self" => {}
                _ if index == 0 || self.user.starts_with(&at) => at = self.look_up(&at, name)?,
                _ => at.push(name.clone()),
            }
        }
        Some(at)
    }

    /// What `name` stands for in the module `at`.
    fn look_up(&mut self, at: &Names, name: &String) -> Option<Names> {
        let module = self.modules.get(at)?;
        let own = [at, std::slice::from_ref(name)].concat();
        if self.modules.contains_key(&own) || module.defined.contains(name) {
            return Some(own);
        }
        if self.looking_up.contains(&own) {
            return None;
        }
        self.looking_up.push(own);
        let found = match module.imports.get(name) {
            Some(path) => self.resolve(at, path),
            None => module.globs.iter().find_map(|glob| {
                let exporter = self.resolve(at, glob)?;
                self.look_up(&exporter, name)
            }),
        };
        self.looking_up.pop();
        found
    }
}
