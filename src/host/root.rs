//! The one directory that all reads go through. Paths given and returned are as the host itself sees them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::{Problem, Topic, Trouble};

/// The kernel's own limit on the links in one path.
const LINK_LIMIT: usize = 40;
const TEXT_LIMIT: u64 = 4 << 20;

/// Clones share their record of problems.
#[derive(Clone, Debug, Default)]
pub struct Root {
    /// `None` on the live host.
    dir: Option<PathBuf>,
    /// The directory is a running process's root, and `/proc` stays this machine's, where that process has its number.
    of_process: bool,
    problems: Arc<Mutex<BTreeMap<PathBuf, Problem>>>,
    /// What the reads through this clone are for.
    topic: Option<Topic>,
    /// Directories that were resolved before.
    resolved: Arc<Mutex<HashMap<PathBuf, PathBuf>>>,
    last_path: Arc<Mutex<PathBuf>>,
}

impl Root {
    pub fn live() -> Self {
        Self::default()
    }

    pub fn at(dir: impl Into<PathBuf>) -> Self {
        Self { dir: Some(dir.into()), ..Self::default() }
    }

    /// The files as a running process sees them, which in a container or chroot are not ours.
    pub fn of_process(pid: u32) -> io::Result<Self> {
        let view = |process: &str| {
            let root = fs::metadata(format!("/proc/{process}/root"))?;
            io::Result::Ok((root.dev(), root.ino(), fs::read_link(format!("/proc/{process}/ns/mnt")).ok()))
        };
        let same = view(&pid.to_string())? == view("self")?;
        Ok(if same { Self::live() } else { Self { of_process: true, ..Self::at(format!("/proc/{pid}/root")) } })
    }

    /// Only on the live host may anything be executed or loaded.
    pub fn is_live(&self) -> bool {
        self.dir.is_none()
    }

    /// Its devices and free space are those of a running system.
    pub fn is_running(&self) -> bool {
        self.is_live() || self.of_process
    }

    /// A clone whose problems are recorded as hiding `topic`.
    pub fn about(&self, topic: Topic) -> Self {
        Self { topic: Some(topic), ..self.clone() }
    }

    /// A clone with a record of problems of its own, for paths that are usually closed and that the caller allows for.
    pub fn unrecorded(&self) -> Self {
        Self { problems: Arc::default(), ..self.clone() }
    }

    /// Records that a file could not be read; doctor gives one finding for it.
    pub fn report(&self, path: impl AsRef<Path>, trouble: Trouble) {
        let (path, mut problems) = (path.as_ref().to_owned(), lock(&self.problems));
        let problem = problems.entry(path.clone()).or_insert(Problem { path, trouble, hides: BTreeSet::new() });
        // A damaged or overlong file was read, and what it holds is known.
        problem.hides.extend(self.topic.filter(|_| !matches!(trouble, Trouble::Damaged | Trouble::TooLarge)));
    }

    pub fn problems(&self) -> Vec<Problem> {
        lock(&self.problems).values().cloned().collect()
    }

    /// A clone that remembers by itself which path it touched last.
    pub(super) fn watched(&self) -> Self {
        Self { last_path: Arc::default(), ..self.clone() }
    }

    pub(super) fn last_path(&self) -> PathBuf {
        lock(&self.last_path).clone()
    }

    /// The path with every link resolved inside the root; `None` where it leads nowhere.
    pub fn resolve(&self, path: impl AsRef<Path>) -> Option<PathBuf> {
        let path = path.as_ref();
        path.clone_into(&mut lock(&self.last_path));
        let Some(dir) = self.dir_of(path) else { return self.noting(path, fs::canonicalize(path)) };
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            return self.walk(dir, "/".into(), path);
        };
        let known = lock(&self.resolved).get(parent).cloned();
        let start = known.or_else(|| {
            let start = self.resolve(parent)?;
            lock(&self.resolved).insert(parent.to_owned(), start.clone());
            Some(start)
        })?;
        self.walk(dir, start, Path::new(name))
    }

    pub fn metadata(&self, path: impl AsRef<Path>) -> Option<Metadata> {
        self.noting(path.as_ref(), self.real(path.as_ref())?.metadata())
    }

    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.metadata(path).is_some()
    }

    /// Where a link points, whether or not that exists.
    pub fn read_link(&self, path: impl AsRef<Path>) -> Option<PathBuf> {
        let path = path.as_ref();
        self.noting(path, fs::read_link(self.real(path.parent()?)?.join(path.file_name()?)))
    }

    /// Opens regular files only, so that a FIFO or a device cannot hang the reader.
    pub fn open(&self, path: impl AsRef<Path>) -> Option<File> {
        let path = path.as_ref();
        let real = self.real(path)?;
        let kind = self.noting(path, real.metadata())?;
        if !kind.is_file() {
            // A link to /dev/null is the usual way to switch a configuration file off.
            if !kind.is_dir() && self.resolve(path).is_none_or(|target| target != Path::new("/dev/null")) {
                self.report_file(path, Trouble::NotAFile);
            }
            return None;
        }
        // Only the start of a header is read, so its size would otherwise go unnoticed.
        if kind.len() > TEXT_LIMIT && path.extension().is_some_and(|end| end == "h") {
            self.report_file(path, Trouble::TooLarge);
        }
        self.noting(path, File::options().read(true).custom_flags(libc::O_NONBLOCK).open(real))
    }

    /// The first `limit` bytes.
    pub fn bytes(&self, path: impl AsRef<Path>, limit: u64) -> Option<Vec<u8>> {
        let mut bytes = Vec::with_capacity(limit.min(4096) as usize);
        self.noting(path.as_ref(), self.open(&path)?.take(limit).read_to_end(&mut bytes))?;
        Some(bytes)
    }

    /// A small text file, without the space around it. Of one that is not small, the start.
    pub fn text(&self, path: impl AsRef<Path>) -> Option<String> {
        let bytes = self.bytes(&path, TEXT_LIMIT)?;
        if bytes.len() as u64 == TEXT_LIMIT && !is_kernels(path.as_ref()) {
            self.report_file(path.as_ref(), Trouble::TooLarge);
        }
        Some(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').trim().to_owned())
    }

    /// The names in a directory, sorted. Where it can't be read there are none, and a problem is recorded.
    pub fn list(&self, dir: impl AsRef<Path>) -> Vec<String> {
        let dir = dir.as_ref();
        let entries = self.real(dir).and_then(|real| self.noting(dir, fs::read_dir(real))).into_iter().flatten();
        let entries = entries.map_while(|entry| self.noting(dir, entry));
        let mut names: Vec<String> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.sort();
        names
    }

    /// The existing paths below `dir` that match `pattern`, such as `cuda-*/bin/nvcc`.
    pub fn glob(&self, dir: impl AsRef<Path>, pattern: &str) -> Vec<PathBuf> {
        let mut paths = vec![dir.as_ref().to_owned()];
        for part in pattern.split('/').filter(|part| !part.is_empty()) {
            let wildcard = glob::Pattern::new(part).ok().filter(|_| part.contains(['*', '?', '[']));
            let below = |path: &PathBuf| match &wildcard {
                Some(wildcard) => {
                    self.list(path).iter().filter(|name| wildcard.matches(name)).map(|name| path.join(name)).collect()
                }
                None => vec![path.join(part)],
            };
            paths = paths.iter().flat_map(below).collect();
        }
        paths.retain(|path| self.exists(path));
        paths
    }

    /// The path to hand to this machine's kernel.
    pub(super) fn real(&self, path: &Path) -> Option<PathBuf> {
        match self.dir_of(path) {
            None => {
                path.clone_into(&mut lock(&self.last_path));
                Some(path.to_owned())
            }
            Some(dir) => Some(below(dir, &self.resolve(path)?)),
        }
    }

    fn dir_of(&self, path: &Path) -> Option<&Path> {
        self.dir.as_deref().filter(|_| !(self.of_process && path.starts_with("/proc")))
    }

    /// Follows `rest` from `inside`, which holds no links.
    fn walk(&self, dir: &Path, mut inside: PathBuf, rest: &Path) -> Option<PathBuf> {
        let asked = inside.join(rest);
        asked.clone_into(&mut lock(&self.last_path));
        let (mut pending, mut links, mut climbed_out) = (reversed_parts(rest), 0, false);
        while let Some(part) = pending.pop() {
            if part == ".." {
                climbed_out |= !inside.pop() && links > 0;
                continue;
            }
            inside.push(part);
            let target = match fs::read_link(below(dir, &inside)) {
                Err(error) if error.kind() == io::ErrorKind::InvalidInput => continue,
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    return self.refuse(inside.parent()?, Trouble::Denied);
                }
                Err(_) if climbed_out => return self.refuse(&asked, Trouble::OutOfRoot),
                other => self.noting(&asked, other)?,
            };
            links += 1;
            if links > LINK_LIMIT {
                return self.refuse(&asked, Trouble::LinkLoop);
            }
            inside.pop();
            if target.is_absolute() {
                inside = "/".into();
            }
            pending.extend(reversed_parts(&target));
        }
        Some(inside)
    }

    /// Absence is no problem, and neither are the errors by which procfs and sysfs say "no value".
    fn noting<T>(&self, path: &Path, result: io::Result<T>) -> Option<T> {
        match result.as_ref().err().and_then(io::Error::raw_os_error) {
            Some(libc::ELOOP) => {
                let looping = path.ancestors().filter(|part| part.is_symlink() && part.metadata().is_err()).last();
                self.refuse(looping.unwrap_or(path), Trouble::LinkLoop)
            }
            // The walk names the directory that bars the way. If it gets through, the path itself is closed.
            Some(libc::EACCES | libc::EPERM) => {
                let whole = if self.is_live() { std::path::absolute(path).ok()? } else { path.to_owned() };
                let closed = self.walk(self.dir_of(path).unwrap_or(Path::new("/")), "/".into(), &whole)?;
                self.refuse(&closed, Trouble::Denied)
            }
            Some(libc::EIO | libc::ESTALE | libc::ENOTCONN) if !is_kernels(path) => self.refuse(path, Trouble::Failed),
            _ => result.ok(),
        }
    }

    fn refuse<T>(&self, path: &Path, trouble: Trouble) -> Option<T> {
        self.report(path, trouble);
        None
    }

    /// Under its own name, so that a file reached by several links counts once.
    fn report_file(&self, path: &Path, trouble: Trouble) {
        self.report(self.resolve(path).as_deref().unwrap_or(path), trouble);
    }
}

fn is_kernels(path: &Path) -> bool {
    path.starts_with("/proc") || path.starts_with("/sys")
}

fn below(dir: &Path, inside: &Path) -> PathBuf {
    dir.join(inside.strip_prefix("/").unwrap_or(inside))
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

fn reversed_parts(path: &Path) -> Vec<OsString> {
    let named = path.components().filter(|part| matches!(part, Component::Normal(_) | Component::ParentDir));
    named.rev().map(|part| part.as_os_str().to_owned()).collect()
}
