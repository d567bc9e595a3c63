//! Reads a crate's modules, with the names that each defines and the paths that it mentions.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, ImplItem, Item, ItemMod, UseTree};

/// A Rust path, split at each `::`.
pub type Names = Vec<String>;

/// By their paths from the crate's root, whose own path is empty.
pub type Modules = BTreeMap<Names, Module>;

#[derive(Default)]
pub struct Module {
    pub defined: BTreeSet<String>,
    /// Each name that a `use` brings in, with the path as it is written there.
    pub imports: BTreeMap<String, Names>,
    /// The paths before a `::*`.
    pub globs: Vec<Names>,
    /// Every path in its `use` lines and its code, as written.
    pub mentions: BTreeSet<Names>,
}

/// `root` is a `lib.rs` or a `main.rs`.
pub fn read(root: &Path) -> Modules {
    let mut modules = Modules::new();
    add(&mut modules, root.parent().unwrap(), Names::new(), &parse(root));
    modules
}

fn parse(file: &Path) -> Vec<Item> {
    let text = std::fs::read_to_string(file).map_err(|error| error.to_string());
    let parsed = text.and_then(|text| syn::parse_file(&text).map_err(|error| error.to_string()));
    parsed.unwrap_or_else(|error| panic!("{}: {error}", file.display())).items
}

/// Adds a module, and its children, whose files are in `folder`.
fn add(modules: &mut Modules, folder: &Path, path: Names, items: &[Item]) {
    let mut module = Module::default();
    for item in items {
        let Item::Mod(ItemMod { attrs, ident, content, .. }) = item else {
            module.visit_item(item);
            continue;
        };
        if is_for_tests(attrs) {
            continue;
        }
        let name = ident.to_string();
        let (folder, path) = (folder.join(&name), [&path[..], &[name]].concat());
        let file = Some(folder.with_extension("rs")).filter(|file| file.exists());
        match content {
            Some((_, items)) => add(modules, &folder, path, items),
            None => add(modules, &folder, path, &parse(&file.unwrap_or(folder.join("mod.rs")))),
        }
    }
    modules.insert(path, module);
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    let lists = attributes.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    lists.filter(|list| list.path.is_ident("cfg")).any(|list| list.tokens.to_string() == "test")
}

impl Module {
    fn add_use(&mut self, mut path: Names, tree: &UseTree) {
        let (name, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(path, &step.tree);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.add_use(path.clone(), tree));
            }
            UseTree::Glob(_) => {
                self.globs.push(path.clone());
                self.mentions.insert(path);
                return;
            }
            UseTree::Name(leaf) => (&leaf.ident, None),
            UseTree::Rename(leaf) => (&leaf.ident, Some(leaf.rename.to_string())),
        };
        if name != "self" {
            path.push(name.to_string());
        }
        self.imports.insert(alias.unwrap_or_else(|| path[path.len() - 1].clone()), path.clone());
        self.mentions.insert(path);
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        let (attributes, name) = match item {
            Item::Const(item) => (&item.attrs, Some(&item.ident)),
            Item::Enum(item) => (&item.attrs, Some(&item.ident)),
            Item::Fn(item) => (&item.attrs, Some(&item.sig.ident)),
            Item::Impl(item) => (&item.attrs, None),
            Item::Macro(item) => (&item.attrs, item.ident.as_ref()),
            Item::Static(item) => (&item.attrs, Some(&item.ident)),
            Item::Struct(item) => (&item.attrs, Some(&item.ident)),
            Item::Trait(item) => (&item.attrs, Some(&item.ident)),
            Item::Type(item) => (&item.attrs, Some(&item.ident)),
            Item::Use(item) => (&item.attrs, None),
            _ => return visit::visit_item(self, item),
        };
        if !is_for_tests(attributes) {
            self.defined.extend(name.map(ToString::to_string));
            visit::visit_item(self, item);
        }
    }

    fn visit_impl_item(&mut self, item: &ImplItem) {
        if !matches!(item, ImplItem::Fn(method) if is_for_tests(&method.attrs)) {
            visit::visit_impl_item(self, item);
        }
    }

    fn visit_use_tree(&mut self, tree: &UseTree) {
        self.add_use(Names::new(), tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.mentions.insert(path.segments.iter().map(|step| step.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    /// The arguments of macros and attributes have no grammar, so any names joined by `::` count.
    fn visit_token_stream(&mut self, tokens: &TokenStream) {
        let (mut paths, mut colons) = (Vec::<Names>::new(), 0);
        for token in tokens.clone() {
            match (&token, paths.last_mut()) {
                (TokenTree::Ident(name), Some(path)) if colons == 2 => path.push(name.to_string()),
                (TokenTree::Ident(name), _) => paths.push(vec![name.to_string()]),
                (TokenTree::Group(group), _) => self.visit_token_stream(&group.stream()),
                _ => {}
            }
            let is_colon = matches!(token, TokenTree::Punct(mark) if mark.as_char() == ':');
            colons = if is_colon { colons + 1 } else { 0 };
        }
        self.mentions.extend(paths);
    }
}
