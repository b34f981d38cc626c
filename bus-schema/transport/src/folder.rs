//! A mesh's folder: its definition, and its private state in `.agentmesh/`.

use agentmesh_definition::{FILE_NAME, Loaded, Registered, Skill, TEAM_RULES};
use anyhow::{Context, Result, anyhow, bail};
use parking_lot::Mutex;
use std::fs::{self, File, TryLockError};
use std::io::{Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use tempfile::NamedTempFile;

const CONTRACTS: &str = "contracts.json";
const MAX_DEFINITION_FILE_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug)]
pub struct MeshFolder {
    path: PathBuf,
    /// Where a trial keeps its state, apart from the real one.
    trial: Option<PathBuf>,
}

type Stamp = Option<(SystemTime, u64)>;

/// The files of a definition, with those that it names in vain, as they were when it was read.
pub struct Watched {
    found: Vec<String>,
    files: Vec<(PathBuf, Stamp)>,
}

fn stamp(path: &Path) -> Stamp {
    fs::metadata(path).ok().and_then(|it| Some((it.modified().ok()?, it.len())))
}

/// The right to write the folder's state. The system frees it when the process ends, however it does.
pub struct FolderLock {
    _file: File,
    /// 0, but for a further orchestrator on Kafka, which needs only a projection of its own.
    pub number: u32,
}

impl MeshFolder {
    /// Tells the agents of a trial where its state is.
    pub const TRIAL_VARIABLE: &str = "AGENTMESH_TRIAL";

    /// `path` is the folder, or the `mesh.yaml` in it.
    pub fn at(path: &Path) -> Result<Self> {
        let file = if path.ends_with(FILE_NAME) { path.to_owned() } else { path.join(FILE_NAME) };
        if !file.is_file() {
            bail!("there is no {}; name a mesh's folder, or make one with `agentmesh init`", file.display());
        }
        let path = std::path::absolute(&file)?.parent().context("a file has a folder")?.canonicalize()?;
        Ok(Self { path, trial: std::env::var_os(Self::TRIAL_VARIABLE).map(PathBuf::from) })
    }

    pub fn for_trial(&self, state: &Path) -> Self {
        Self { path: self.path.clone(), trial: Some(state.to_owned()) }
    }

    pub fn trial(&self) -> Option<&Path> {
        self.trial.as_deref()
    }

    /// The contracts that were registered when the mesh last started here, for checks without a bus.
    pub fn registered(&self) -> Vec<Registered> {
        fs::read(self.state(CONTRACTS)).ok().and_then(|it| serde_json::from_slice(&it).ok()).unwrap_or_default()
    }

    pub fn keep_registered(&self, contracts: &[Registered]) -> Result<()> {
        if self.registered() == contracts {
            Ok(())
        } else {
            self.write_state(CONTRACTS, &serde_json::to_string(contracts)?)
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn load(&self) -> Result<Loaded> {
        self.load_noting(&Mutex::default())
    }

    /// Also gives what tells whether loading again could give anything else.
    pub fn load_watched(&self) -> (Result<Loaded>, Watched) {
        let (found, files) = (self.found_files(), Mutex::default());
        (self.load_noting(&files), Watched { found, files: files.into_inner() })
    }

    pub fn has_changed(&self, Watched { found, files }: &Watched) -> bool {
        files.iter().any(|(path, seen)| stamp(path) != *seen) || self.found_files() != *found
    }

    fn load_noting(&self, files: &Mutex<Vec<(PathBuf, Stamp)>>) -> Result<Loaded> {
        let read = |file: &str| {
            files.lock().push((self.path.join(file), stamp(&self.path.join(file))));
            let text = read_text(&self.path.join(file), MAX_DEFINITION_FILE_BYTES);
            // Line ends must not change the definition's hash.
            text.map(|text| text.replace("\r\n", "\n").replace('\r', "\n")).map_err(|error| error.to_string())
        };
        let text = read(FILE_NAME).map_err(|why| anyhow!("cannot read {FILE_NAME}: {why}"))?;
        Ok(agentmesh_definition::load_with(&text, &self.found_files(), &read, &|name| {
            std::env::var_os(name).is_some()
        })?)
    }

    /// `AGENTS.md`, and each `SKILL.md` in a folder under `skills` or in one below that.
    fn found_files(&self) -> Vec<String> {
        let inside = |folder: &String| {
            let names = fs::read_dir(self.path.join(folder))
                .into_iter()
                .flatten()
                .flatten()
                .filter_map(|it| it.file_name().into_string().ok());
            names.filter(|name| !name.starts_with('.')).map(|name| format!("{folder}/{name}")).collect::<Vec<_>>()
        };
        let skills = inside(&Skill::FOLDER.to_owned());
        let files =
            skills.iter().flat_map(inside).chain(skills.clone()).map(|folder| format!("{folder}/{}", Skill::FILE_NAME));
        let mut found: Vec<_> =
            files.chain([TEAM_RULES.to_owned()]).filter(|file| self.path.join(file).is_file()).collect();
        found.sort();
        found
    }

    pub fn state(&self, name: &str) -> PathBuf {
        self.trial.clone().unwrap_or_else(|| self.path.join(".agentmesh")).join(name)
    }

    pub fn create_state(&self) -> Result<()> {
        let state = self.state("");
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&state)
            .with_context(|| format!("cannot create {}", state.display()))?;
        if !self.state(".gitignore").exists() {
            self.write_state(".gitignore", "*\n")?;
        }
        Ok(())
    }

    /// `None` while another process holds it.
    pub fn try_lock(&self, number: u32) -> Result<Option<FolderLock>> {
        self.create_state()?;
        let path = self.state(&format!("lock-{number}"));
        let file = File::create(&path).with_context(|| format!("cannot write {}", path.display()))?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked?,
        }
        Ok(Some(FolderLock { _file: file, number }))
    }

    /// Replaces a state file in one step. Only its owner can read it.
    pub fn write_state(&self, name: &str, content: &str) -> Result<()> {
        self.draft(name, content)?.persist(self.state(name)).map(drop).map_err(|failed| failed.error.into())
    }

    /// The random text in a state file, which is made where it is missing. Of two processes, the first makes it.
    pub fn random_state(&self, name: &str) -> Result<String> {
        if !self.state(name).exists() {
            let _ = self.draft(name, &format!("{:032x}", crate::random()))?.persist_noclobber(self.state(name));
        }
        fs::read_to_string(self.state(name)).with_context(|| format!("cannot read {}", self.state(name).display()))
    }

    fn draft(&self, name: &str, content: &str) -> Result<NamedTempFile> {
        let write = || {
            let mut file = NamedTempFile::new_in(self.state(""))?;
            file.write_all(content.as_bytes())?;
            file.as_file().sync_data().map(|()| file)
        };
        write().with_context(|| format!("cannot write {}", self.state(name).display()))
    }

    /// A name that the holder of this lock has again after a restart, and that no copy of the folder has.
    pub fn seat(&self, lock: &FolderLock) -> Result<String> {
        let host = rustix::system::uname();
        let place = format!("{} {:?} {:?} {}", self.random_state("seat")?, host.nodename(), self.path, lock.number);
        Ok(blake3::hash(place.as_bytes()).to_hex()[..16].to_owned())
    }
}

pub fn read_text(path: &Path, limit: u64) -> Result<String> {
    let file = File::open(path)?;
    check_size(file.metadata()?.len(), limit)?;
    decode_text(file, limit)
}

fn check_size(bytes: u64, limit: u64) -> Result<()> {
    anyhow::ensure!(bytes <= limit, "it is larger than the limit of {} MiB", limit >> 20);
    Ok(())
}

/// Reads UTF-8 text of at most `limit` bytes, without its byte-order mark.
pub fn decode_text(source: impl Read, limit: u64) -> Result<String> {
    let mut bytes = Vec::new();
    check_size(source.take(limit + 1).read_to_end(&mut bytes)? as u64, limit)?;
    let mut text = String::from_utf8(bytes).map_err(|error| {
        let line = error.as_bytes()[..error.utf8_error().valid_up_to()].split(|byte| *byte == b'\n').count();
        anyhow!("line {line} is not UTF-8 text; save the file as UTF-8")
    })?;
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    Ok(text)
}
