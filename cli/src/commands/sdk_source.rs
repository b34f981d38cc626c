//! The Rust SDK as files, so that a mesh written in Rust builds without this repository.

use include_dir::{Dir, DirEntry, include_dir};
use std::path::{Path, PathBuf};

/// Where a template's `Cargo.toml` finds the repository, and where `init` puts the SDK instead.
const IN_REPOSITORY: &str = "path = \"../../";
const FOLDER: &str = "agentmesh-sdk";

const SOURCES: [(&str, Dir<'_>); 5] = [
    ("agents/sdk/src", include_dir!("$CARGO_MANIFEST_DIR/../agents/sdk/src")),
    ("bus-schema/definition/src", include_dir!("$CARGO_MANIFEST_DIR/../bus-schema/definition/src")),
    ("bus-schema/messages/src", include_dir!("$CARGO_MANIFEST_DIR/../bus-schema/messages/src")),
    ("bus-schema/messages/schemas", include_dir!("$CARGO_MANIFEST_DIR/../bus-schema/messages/schemas")),
    ("bus-schema/transport/src", include_dir!("$CARGO_MANIFEST_DIR/../bus-schema/transport/src")),
];
const MANIFESTS: [(&str, &str); 7] = embedded!(".": "Cargo.toml", "LICENSE", "agents/sdk/Cargo.toml",
    "bus-schema/definition/Cargo.toml", "bus-schema/definition/mesh.schema.json", "bus-schema/messages/Cargo.toml",
    "bus-schema/transport/Cargo.toml");

/// Adds the SDK to a template that is built on it.
pub(super) fn add_to(files: &mut Vec<(PathBuf, Vec<u8>)>) {
    let Some((_, manifest)) = files.iter_mut().find(|(file, _)| file == Path::new("Cargo.toml")) else { return };
    *manifest = String::from_utf8_lossy(manifest).replace(IN_REPOSITORY, &format!("path = \"{FOLDER}/")).into();
    files.extend(embedded!(".": "Cargo.lock").map(|(file, text)| (file.into(), text.into())));
    files.extend(MANIFESTS.map(|(file, text)| (Path::new(FOLDER).join(file), text.into())));
    for (folder, sources) in &SOURCES {
        let mut entries: Vec<_> = sources.entries().iter().collect();
        while let Some(entry) = entries.pop() {
            entries.extend(entry.children());
            if let DirEntry::File(file) = entry {
                files.push((Path::new(FOLDER).join(folder).join(file.path()), file.contents().into()));
            }
        }
    }
}
