//! A progress bar on standard error, if that is a terminal.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// Quicker work shows no bar.
const DELAY: Duration = Duration::from_millis(300);
const CELLS: usize = 30;

/// It erases itself when it is dropped.
pub(super) struct Bar {
    activity: &'static str,
    start: Instant,
    is_drawn: AtomicBool,
}

impl Bar {
    pub fn on_terminal(activity: &'static str) -> Option<Self> {
        io::stderr().is_terminal().then(|| Self { activity, start: Instant::now(), is_drawn: AtomicBool::new(false) })
    }

    pub fn show(&self, fraction: f64) {
        let elapsed = self.start.elapsed();
        if elapsed >= DELAY {
            self.is_drawn.store(true, Ordering::Relaxed);
            let _ = write!(io::stderr(), "\r{}", line(self.activity, fraction, elapsed));
        }
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        if *self.is_drawn.get_mut() {
            let width = line(self.activity, 1.0, self.start.elapsed()).len();
            let _ = write!(io::stderr(), "\r{:width$}\r", "");
        }
    }
}

fn line(activity: &str, fraction: f64, elapsed: Duration) -> String {
    let (filled, percent) = ("#".repeat((fraction * CELLS as f64) as usize), (100.0 * fraction) as usize);
    format!("{activity} [{filled:CELLS$}] {percent:3}% {} s", elapsed.as_secs())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bar_fills_in_proportion() {
        let expected = format!("running [{}{}]  50% 7 s", "#".repeat(15), " ".repeat(15));
        assert_eq!(line("running", 0.5, Duration::from_secs(7)), expected);
    }
}
