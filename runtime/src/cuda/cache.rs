//! Compiled kernels on disk. It is only a cache: a file that cannot be read, trusted or written costs a compilation.
//!
//! A file holds a checksum, the whole key, a zero byte and the value, so a clash of names cannot give the wrong kernel.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use einjit_ir::Result;

use super::Settings;

/// Only files with this ending are ever removed, whatever else the folder holds.
const ENDING: &str = ".einjit-kernel";

pub(super) struct Cache<'a> {
    folder: Option<&'a Path>,
    limit: u64,
    has_grown: AtomicBool,
}

fn hash(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish()
}

impl<'a> Cache<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        let folder = settings.cache.as_deref().filter(|_| settings.cache_bytes > 0);
        Self { folder, limit: settings.cache_bytes, has_grown: AtomicBool::new(false) }
    }

    /// `key` has no zero byte.
    pub fn get_or_make(&self, key: &str, make: impl FnOnce() -> Result<Vec<u8>>) -> Result<Vec<u8>> {
        let Some(folder) = self.folder else { return make() };
        let path = folder.join(format!("{:016x}{ENDING}", hash(key.as_bytes())));
        if let Some(value) = read(&path, key) {
            return Ok(value);
        }
        let value = make()?;
        self.has_grown.store(true, Ordering::Relaxed);
        let _ = write(folder, &path, &[key.as_bytes(), &[0], &value].concat());
        Ok(value)
    }

    /// Removes the files that were used longest ago, until the rest fit the limit.
    pub fn trim(&self) {
        let Some(folder) = self.folder.filter(|_| self.has_grown.load(Ordering::Relaxed)) else { return };
        let describe = |entry: fs::DirEntry| {
            let metadata = entry.metadata().ok().filter(|_| entry.file_name().to_string_lossy().ends_with(ENDING))?;
            Some((metadata.modified().ok()?, metadata.len(), entry.path()))
        };
        let mut files: Vec<(SystemTime, u64, PathBuf)> =
            fs::read_dir(folder).into_iter().flatten().flatten().filter_map(describe).collect();
        files.sort_unstable();
        let mut total = 0;
        for (_, bytes, path) in files.iter().rev() {
            total += bytes;
            if total > self.limit {
                let _ = fs::remove_file(path);
            }
        }
    }
}

fn read(path: &Path, key: &str) -> Option<Vec<u8>> {
    let bytes = fs::read(path).ok()?;
    let (checksum, contents) = bytes.split_first_chunk()?;
    let value = contents.strip_prefix(key.as_bytes())?.strip_prefix(&[0])?;
    if u64::from_le_bytes(*checksum) != hash(contents) {
        return None;
    }
    let _ = File::options().write(true).open(path).and_then(|file| file.set_modified(SystemTime::now()));
    Some(value.to_vec())
}

/// The temporary file has the same ending, so that one which a crash leaves behind is trimmed in time.
fn write(folder: &Path, path: &Path, contents: &[u8]) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let mut file = tempfile::Builder::new().suffix(ENDING).tempfile_in(folder)?;
    file.write_all(&hash(contents).to_le_bytes())?;
    file.write_all(contents)?;
    file.persist(path).map(drop).map_err(|failure| failure.error)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn settings(folder: &Path, cache_bytes: u64) -> Settings {
        Settings { cache: Some(folder.to_owned()), cache_bytes, ..Settings::default() }
    }

    /// Whether `key` had to be made.
    fn misses(settings: &Settings, key: &str) -> bool {
        let (cache, mut made) = (Cache::new(settings), false);
        let value = cache.get_or_make(key, || {
            made = true;
            Ok(key.repeat(100).into_bytes())
        });
        cache.trim();
        assert_eq!(value.unwrap(), key.repeat(100).as_bytes());
        made
    }

    fn files(folder: &Path) -> Vec<PathBuf> {
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
    }

    #[test]
    fn a_damaged_or_foreign_file_is_rebuilt() {
        let folder = tempfile::tempdir().unwrap();
        let (other, own) =
            (settings(&folder.path().join("other"), 1 << 20), settings(&folder.path().join("own"), 1 << 20));
        assert!(misses(&other, "b") && misses(&own, "a") && !misses(&own, "a"));
        let [path, foreign] = ["own", "other"].map(|name| files(&folder.path().join(name)).remove(0));
        let good = fs::read(&path).unwrap();
        let mut flipped = good.clone();
        flipped[50] ^= 1;
        for bad in [Vec::new(), good[..60].to_vec(), flipped, fs::read(foreign).unwrap()] {
            fs::write(&path, bad).unwrap();
            assert!(misses(&own, "a"));
            assert_eq!(fs::read(&path).unwrap(), good);
        }
    }

    #[test]
    fn the_least_recently_used_go_first_and_other_files_stay() {
        let folder = tempfile::tempdir().unwrap();
        let two_fit = settings(folder.path(), 250);
        fs::write(folder.path().join("notes.txt"), [0; 1000]).unwrap();
        assert!(misses(&two_fit, "a") && misses(&two_fit, "b"));
        for path in files(folder.path()) {
            File::options()
                .write(true)
                .open(path)
                .unwrap()
                .set_modified(SystemTime::now() - Duration::from_secs(60))
                .unwrap();
        }
        assert!(!misses(&two_fit, "a") && misses(&two_fit, "c"));
        assert_eq!(files(folder.path()).len(), 3);
        assert!(!misses(&two_fit, "a") && !misses(&two_fit, "c") && misses(&two_fit, "b"));
        assert!(folder.path().join("notes.txt").exists());
    }

    #[test]
    fn a_folder_that_cannot_be_written_only_costs_time() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let blocked = settings(&file.path().join("below-a-file"), 1 << 20);
        assert!(misses(&blocked, "a") && misses(&blocked, "a"));
    }
}
