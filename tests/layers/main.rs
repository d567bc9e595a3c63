//! Keeps the modules of each product crate in layers: no siblings may use each other in a circle.
//!
//! Siblings are the modules of one folder, or of a crate's top level. What a module's children use
//! counts as used by the module. Test code does not count, and neither does a child's use of what
//! its parent defines. It reads paths and not types, so it does not see where a method is defined.

mod circles;
mod examples;
mod modules;
mod uses;

use std::path::{Path, PathBuf};

/// The workspace's members that only test or measure the product.
const TOOLS: [&str; 3] = ["bench", "chaos", "devstack"];

#[test]
fn modules_stand_in_layers() {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut report = String::new();
    for root in crate_roots(workspace) {
        let name = root.strip_prefix(workspace).unwrap().display();
        for circle in circles_of(&root) {
            report += &format!("\nunder {name}: {circle}\n");
        }
    }
    assert!(report.is_empty(), "these modules use each other in a circle:\n{report}");
}

fn circles_of(root: &Path) -> Vec<String> {
    circles::describe(&uses::between_siblings(&modules::read(root)))
}

/// The `lib.rs` and `main.rs` of each product crate.
fn crate_roots(workspace: &Path) -> Vec<PathBuf> {
    let manifest = std::fs::read_to_string(workspace.join("Cargo.toml")).unwrap();
    let manifest: toml::Table = manifest.parse().unwrap();
    let members = manifest["workspace"]["members"].as_array().unwrap();
    let members = members.iter().map(|member| member.as_str().unwrap());
    let mut roots = Vec::new();
    for member in members.chain([""]).filter(|member| !TOOLS.contains(member)) {
        let files = ["src/lib.rs", "src/main.rs"].map(|file| workspace.join(member).join(file));
        assert!(files.iter().any(|file| file.exists()), "cannot find the code of {member:?}");
        roots.extend(files.into_iter().filter(|file| file.exists()));
    }
    roots
}
