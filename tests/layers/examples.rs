//! Tests of the check itself, on small crates.

use crate::circles_of;

/// The circles of a crate that has these files, the first of which is its root.
fn circles(files: &[(&str, &str)]) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let file = folder.path().join(name);
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(file, text).unwrap();
    }
    circles_of(&folder.path().join(files[0].0))
}

/// The circles in a folder where `low` holds `code`, and `high` uses `low`.
fn circles_with(code: &str) -> Vec<String> {
    let parent = "mod high; mod low; pub use high::{High as Renamed, globbed::*}; pub struct Own;";
    let high = "use super::low::Low; pub struct High; pub mod globbed { pub struct Globbed; }";
    let files = [
        ("lib.rs", "mod folder;"),
        ("folder/mod.rs", parent),
        ("folder/high.rs", high),
        ("folder/low.rs", code),
    ];
    circles(&files).iter().map(|circle| circle.lines().next().unwrap().to_owned()).collect()
}

#[test]
fn the_layer_check_spells_out_a_circle() {
    let found = circles(&[
        ("lib.rs", "mod a; mod b; mod c; mod outside;"),
        ("a.rs", "mod inner;"),
        ("a/inner.rs", "use crate::b::B;"),
        ("b/mod.rs", "fn f() { super::c::g() }"),
        ("c.rs", "use crate::{a::A, outside};"),
        ("outside.rs", ""),
    ]);
    let circle = "a -> b -> c -> a
    a::inner has crate::b::B
    b has super::c::g
    c has crate::a::A";
    assert_eq!(found, [circle]);
}

#[test]
fn the_layer_check_sees_each_way_to_name_a_sibling() {
    for code in [
        "use super::high::High;",
        "use super::high::*;",
        "use crate::folder::{high::{self as other}};",
        "use super::Renamed;",
        "use super::Globbed;",
        "use super::*; fn f(_: Renamed) {}",
        "use crate::folder; fn f(_: Vec<folder::high::High>) {}",
        "fn f() { use super::high::High; }",
        "fn f() { println!(\"{:?}\", (1, super::high::High)); }",
        "macro_rules! m { () => { $crate::folder::Renamed }; }",
        "#[error(\"{}\", super::high::LIMIT)] struct Error;",
        "mod inner { impl super::super::Renamed {} }",
    ] {
        assert_eq!(circles_with(code), ["folder::high -> folder::low -> folder::high"], "{code}");
    }
}

#[test]
fn the_layer_check_allows_tests_and_what_a_parent_defines() {
    for code in [
        "use super::Own;",
        "use super::*; fn f(high: Own) -> Own { high }",
        "use anyhow::anyhow; use other::high::High;",
        "#[cfg(test)] mod tests { use crate::folder::high::High; }",
        "#[cfg(test)] use super::high::High;",
        "impl Low { #[cfg(test)] fn f(_: super::Renamed) {} }",
        "/// Unlike [`super::high::High`].\npub(in crate::folder) struct Low;",
    ] {
        assert_eq!(circles_with(code), [""; 0], "{code}");
    }
}
