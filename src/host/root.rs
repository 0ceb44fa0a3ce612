//! [`Root`], the directory through which every read of a host goes. It is the live system, a process's view of it, or a
//! copy.
//!
//! Paths are passed and returned as the inspected host sees them, and links are resolved inside the root. A read that
//! fails returns `None`, and records a [`Problem`] unless the path is simply absent.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use itertools::Itertools;
use tracing::{debug, trace};

use super::{Problem, ProblemKind, Topic};

/// The kernel's own limit on the links in one path.
const LINK_LIMIT: usize = 40;
const TEXT_LIMIT: u64 = 4 << 20;

/// Clones share their record of problems.
#[derive(Clone, Debug, Default)]
pub struct Root {
    /// `None` on the live host.
    dir: Option<PathBuf>,
    /// Whether `dir` is a running process's root. `/proc` is then read from this machine, where the pid is valid.
    of_process: bool,
    problems: Arc<Mutex<BTreeMap<PathBuf, Problem>>>,
    /// The topic under which this clone records its problems.
    topic: Option<Topic>,
    /// A cache of resolved directories.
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

    /// The file system as a running process sees it, which differs from gpuenv's view in a container or chroot.
    pub fn of_process(pid: u32) -> io::Result<Self> {
        let view = |process: &str| {
            let root = fs::metadata(format!("/proc/{process}/root"))?;
            io::Result::Ok((root.dev(), root.ino(), fs::read_link(format!("/proc/{process}/ns/mnt")).ok()))
        };
        let same = view(&pid.to_string())? == view("self")?;
        Ok(if same { Self::live() } else { Self { of_process: true, ..Self::at(format!("/proc/{pid}/root")) } })
    }

    /// Programs may be run and libraries loaded only on the live host.
    pub fn is_live(&self) -> bool {
        self.dir.is_none()
    }

    /// Whether the devices and free space are those of a running system, and not of a copy.
    pub fn is_running(&self) -> bool {
        self.is_live() || self.of_process
    }

    /// A path that a user typed, as the inspected host sees it. It may also lead into the root's directory from outside.
    pub fn absolute(&self, typed: &Path) -> PathBuf {
        let here = std::path::absolute(typed).unwrap_or_else(|_| typed.to_owned());
        let Some(dir) = &self.dir else { return here.components().collect() };
        let inside = std::path::absolute(dir).ok().and_then(|dir| here.strip_prefix(dir).ok());
        Path::new("/").join(inside.unwrap_or(typed)).components().collect()
    }

    /// A clone whose problems are recorded as hiding `topic`.
    pub fn about(&self, topic: Topic) -> Self {
        Self { topic: Some(topic), ..self.clone() }
    }

    /// A clone with a separate record of problems, for paths that are often unreadable and that the caller can do
    /// without.
    pub fn unrecorded(&self) -> Self {
        Self { problems: Arc::default(), ..self.clone() }
    }

    /// Records that a path could not be read. Doctor reports one finding for it.
    pub fn report(&self, path: impl AsRef<Path>, trouble: ProblemKind) {
        let (path, mut problems) = (path.as_ref().to_owned(), lock(&self.problems));
        debug!(?trouble, "cannot read {}", path.display());
        let problem = problems.entry(path.clone()).or_insert(Problem { path, trouble, hides: BTreeSet::new() });
        // A damaged or oversized file was still read, so it hides nothing.
        problem.hides.extend(self.topic.filter(|_| !matches!(trouble, ProblemKind::Damaged | ProblemKind::TooLarge)));
    }

    pub fn problems(&self) -> Vec<Problem> {
        lock(&self.problems).values().cloned().collect()
    }

    /// A clone that tracks its own last path, so that a hang can be attributed to a path.
    pub(super) fn watched(&self) -> Self {
        Self { last_path: Arc::default(), ..self.clone() }
    }

    pub(super) fn last_path(&self) -> PathBuf {
        lock(&self.last_path).clone()
    }

    /// The path with every link resolved inside the root, or `None` if it does not exist.
    pub fn resolve(&self, path: impl AsRef<Path>) -> Option<PathBuf> {
        let path = path.as_ref();
        path.clone_into(&mut lock(&self.last_path));
        let Some(dir) = self.dir_of(path) else { return self.record_error(path, fs::canonicalize(path)) };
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
        self.record_error(path.as_ref(), self.real(path.as_ref())?.metadata())
    }

    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.metadata(path).is_some()
    }

    /// The target of a link, whether or not the target exists.
    pub fn read_link(&self, path: impl AsRef<Path>) -> Option<PathBuf> {
        let path = path.as_ref();
        let target = self.record_error(path, fs::read_link(self.real(path.parent()?)?.join(path.file_name()?)))?;
        trace!("link {} -> {}", path.display(), target.display());
        Some(target)
    }

    /// Opens regular files only, so that a FIFO or a device cannot hang the reader.
    pub fn open(&self, path: impl AsRef<Path>) -> Option<File> {
        let path = path.as_ref();
        let real = self.real(path)?;
        let kind = self.record_error(path, real.metadata())?;
        if !kind.is_file() {
            // A link to /dev/null is the usual way to disable a configuration file.
            if !kind.is_dir() && self.resolve(path).is_none_or(|target| target != Path::new("/dev/null")) {
                self.report_file(path, ProblemKind::NotAFile);
            }
            return None;
        }
        // Only the start of a header is read, so an absurd size would otherwise go unnoticed.
        if kind.len() > TEXT_LIMIT && path.extension().is_some_and(|end| end == "h") {
            self.report_file(path, ProblemKind::TooLarge);
        }
        trace!("reading {}", path.display());
        self.record_error(path, File::options().read(true).custom_flags(libc::O_NONBLOCK).open(real))
    }

    /// The first `limit` bytes.
    pub fn bytes(&self, path: impl AsRef<Path>, limit: u64) -> Option<Vec<u8>> {
        let mut bytes = Vec::with_capacity(limit.min(4096) as usize);
        self.record_error(path.as_ref(), self.open(&path)?.take(limit).read_to_end(&mut bytes))?;
        Some(bytes)
    }

    /// Reads a text file and trims it. A file larger than the limit is truncated.
    pub fn text(&self, path: impl AsRef<Path>) -> Option<String> {
        let bytes = self.bytes(&path, TEXT_LIMIT)?;
        if bytes.len() as u64 == TEXT_LIMIT && !is_kernel_file(path.as_ref()) {
            self.report_file(path.as_ref(), ProblemKind::TooLarge);
        }
        Some(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').trim().to_owned())
    }

    /// The sorted names in a directory. If it cannot be read, the list is empty and a problem is recorded.
    pub fn list(&self, dir: impl AsRef<Path>) -> Vec<String> {
        let dir = dir.as_ref();
        let entries = self.real(dir).and_then(|real| self.record_error(dir, fs::read_dir(real))).into_iter().flatten();
        let entries = entries.map_while(|entry| self.record_error(dir, entry));
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok()).sorted().collect_vec();
        trace!(entries = names.len(), "listed {}", dir.display());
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

    /// Translates a path of the inspected host into one that this machine's kernel can open.
    pub(super) fn real(&self, path: &Path) -> Option<PathBuf> {
        if let Some(dir) = self.dir_of(path) {
            return Some(below(dir, &self.resolve(path)?));
        }
        path.clone_into(&mut lock(&self.last_path));
        Some(path.to_owned())
    }

    fn dir_of(&self, path: &Path) -> Option<&Path> {
        self.dir.as_deref().filter(|_| !(self.of_process && path.starts_with("/proc")))
    }

    /// Resolves `rest` starting from `inside`, which must contain no links.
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
                    return self.fail(inside.parent()?, ProblemKind::Denied);
                }
                Err(_) if climbed_out => return self.fail(&asked, ProblemKind::OutOfRoot),
                other => self.record_error(&asked, other)?,
            };
            trace!("link {} -> {}", inside.display(), target.display());
            links += 1;
            if links > LINK_LIMIT {
                return self.fail(&asked, ProblemKind::LinkLoop);
            }
            inside.pop();
            if target.is_absolute() {
                inside = "/".into();
            }
            pending.extend(reversed_parts(&target));
        }
        Some(inside)
    }

    /// Converts a result, and records a problem for a real error. A missing path is not one, and nor are the errors by
    /// which procfs and sysfs say "no value".
    fn record_error<T>(&self, path: &Path, result: io::Result<T>) -> Option<T> {
        match result.as_ref().err().and_then(io::Error::raw_os_error) {
            Some(libc::ELOOP) => {
                let looping = path.ancestors().filter(|part| part.is_symlink() && part.metadata().is_err()).last();
                self.fail(looping.unwrap_or(path), ProblemKind::LinkLoop)
            }
            // The walk reports the directory that denies access. If the walk succeeds, the path itself is unreadable.
            Some(libc::EACCES | libc::EPERM) => {
                let whole = if self.is_live() { std::path::absolute(path).ok()? } else { path.to_owned() };
                let closed = self.walk(self.dir_of(path).unwrap_or(Path::new("/")), "/".into(), &whole)?;
                self.fail(&closed, ProblemKind::Denied)
            }
            Some(libc::EIO | libc::ESTALE | libc::ENOTCONN) if !is_kernel_file(path) => {
                self.fail(path, ProblemKind::Failed)
            }
            _ => result.ok(),
        }
    }

    fn fail<T>(&self, path: &Path, trouble: ProblemKind) -> Option<T> {
        self.report(path, trouble);
        None
    }

    /// Reports a file under its resolved path, so that a file reached through several links is counted once.
    pub(super) fn report_file(&self, path: &Path, trouble: ProblemKind) {
        self.report(self.resolve(path).as_deref().unwrap_or(path), trouble);
    }
}

fn is_kernel_file(path: &Path) -> bool {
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
