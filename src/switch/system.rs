//! Switches the `/usr/local/cuda` link, on this machine or in an image, and refreshes the loader's cache. If
//! `update-alternatives` manages the link, the switch goes through that tool.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::host::software::DEFAULT_LINK as LINK;
use crate::host::{ProblemKind, Root};
use crate::process;
use crate::stack::{ErrorCode, Result};
use crate::store::relink;

const ALTERNATIVE: &str = "/etc/alternatives/cuda";
const DPKG_RECORD: &str = "/var/lib/dpkg/alternatives/cuda";
const RPM_RECORD: &str = "/var/lib/alternatives/cuda";
/// A link to the toolkit that was in use before the last switch.
const PREVIOUS: &str = "/usr/local/.cuda-previous";
const TIMEOUT: Duration = Duration::from_secs(300);

pub struct SystemLink {
    root: Root,
    /// The image's directory; `None` on this machine.
    image: Option<PathBuf>,
}

impl SystemLink {
    pub fn new(image: Option<&Path>) -> Result<Self> {
        let image = image.map(std::path::absolute).transpose()?;
        let link = Self { root: image.as_ref().map_or_else(Root::live, Root::at), image };
        link.check_readable()?;
        if link.root.exists(LINK) && link.root.read_link(LINK).is_none() {
            let message =
                format!("{} is a real directory, and is never replaced", link.path_from_outside(LINK)?.display());
            let hint =
                "rename it after its version, as in `mv /usr/local/cuda /usr/local/cuda-12.2`, and run this again";
            return Err(ErrorCode::NotALink.error(message).hint(hint));
        }
        Ok(link)
    }

    /// Fails if the links or the record of `update-alternatives` can't be read. Treating an unreadable record as absent
    /// would replace the link without that tool's knowledge.
    fn check_readable(&self) -> Result<()> {
        self.alternatives_record();
        let record_problems = self.root.problems();
        let _ = (self.target(), self.previous());
        // A link loop is no reason to stop, because the switch repairs it.
        let link_problems = self.root.problems().into_iter().filter(|problem| problem.trouble != ProblemKind::LinkLoop);
        let first = record_problems.into_iter().chain(link_problems).next();
        first.map_or(Ok(()), |problem| Err(problem.error(&format!("{LINK} is left as it is"))))
    }

    pub fn target(&self) -> Option<PathBuf> {
        self.root.resolve(LINK)
    }

    pub fn previous(&self) -> Option<PathBuf> {
        self.root.resolve(PREVIOUS)
    }

    pub fn resolved(&self, toolkit: &Path) -> PathBuf {
        self.root.resolve(toolkit).unwrap_or_else(|| toolkit.to_owned())
    }

    /// The commands that a switch runs. If `update-alternatives` does not manage the link, gpuenv first replaces it.
    pub fn commands(&self, toolkit: &Path) -> Vec<Vec<String>> {
        let (toolkit, image) =
            (toolkit.display().to_string(), self.image.as_ref().map(|image| image.display().to_string()));
        let mut commands: Vec<Vec<&str>> = Vec::new();
        if let Some((record, text)) = self.alternatives_record() {
            let tool = match (record, image.as_deref()) {
                (DPKG_RECORD, Some(image)) => vec!["update-alternatives", "--root", image],
                (_, Some(image)) => vec!["chroot", image, "update-alternatives"],
                (_, None) => vec!["update-alternatives"],
            };
            if !text.lines().any(|line| line == toolkit) {
                commands.push([&tool[..], &["--install", LINK, "cuda", &toolkit, "1"]].concat());
            }
            commands.push([&tool[..], &["--set", "cuda", &toolkit]].concat());
        }
        commands.push(image.as_deref().map_or(vec!["ldconfig"], |image| vec!["ldconfig", "-r", image]));
        commands.into_iter().map(|words| words.into_iter().map(str::to_owned).collect()).collect()
    }

    pub fn check_access(&self) -> Result<()> {
        let dir = self.path_from_outside(LINK)?.parent().map(Path::to_owned).unwrap_or_default();
        rustix::fs::access(&dir, rustix::fs::Access::WRITE_OK).map_err(|_| {
            let hint = "run it with sudo, or leave out --system to switch for this user alone";
            ErrorCode::NeedsRoot
                .error(format!("--system must write to {}, and this user may not", dir.display()))
                .hint(hint)
        })
    }

    /// A switch that fails halfway is rolled back, so that the next attempt repeats every step.
    pub fn switch(&self, toolkit: &Path) -> Result<()> {
        let before = self.target();
        if let Err(error) = self.point(toolkit) {
            // Report the first error. The rollback is likely to fail for the same reason.
            let _ = before.map(|before| self.point(&before));
            return Err(error);
        }
        before.map_or(Ok(()), |before| relink(&self.path_from_outside(PREVIOUS)?, &before))
    }

    fn point(&self, toolkit: &Path) -> Result<()> {
        if self.alternatives_record().is_none() {
            relink(&self.path_from_outside(LINK)?, toolkit)?;
        }
        self.commands(toolkit).iter().try_for_each(|words| run(words))
    }

    /// The path and the text of the record of `update-alternatives`, if that tool manages the link.
    fn alternatives_record(&self) -> Option<(&'static str, String)> {
        self.root.read_link(LINK).filter(|target| target == Path::new(ALTERNATIVE))?;
        [DPKG_RECORD, RPM_RECORD].into_iter().find_map(|record| Some((record, self.root.text(record)?)))
    }

    /// Translates a path in the image to a path on this machine. The directory is resolved inside the image, so that
    /// no link can lead out of the image.
    fn path_from_outside(&self, path: &str) -> Result<PathBuf> {
        let (dir, name) = path.rsplit_once('/').unwrap_or_default();
        let missing = || ErrorCode::BadRoot.error(format!("there is no {dir} in this system"));
        let inside = self.root.resolve(dir).ok_or_else(missing)?.join(name);
        Ok(self.image.as_deref().unwrap_or(Path::new("/")).join(inside.strip_prefix("/").unwrap_or(&inside)))
    }
}

fn run(words: &[String]) -> Result<()> {
    let Some((program, arguments)) = words.split_first() else { return Ok(()) };
    // An ordinary user's PATH lacks the administrator's directories.
    let path =
        format!("{}:/usr/sbin:/sbin:/usr/bin:/bin", std::env::var("PATH").unwrap_or_else(|_| "/usr/sbin".to_owned()));
    let output = process::run(Command::new(program).args(arguments).env("PATH", path), TIMEOUT)?;
    if output.end.success() {
        return Ok(());
    }
    let message = format!("`{}` {}: {}", process::quote_all(words), output.end, output.stderr.trim());
    Err(ErrorCode::CommandFailed
        .error(message)
        .hint("fix the cause and run this again; `gpuenv doctor` shows the state"))
}
