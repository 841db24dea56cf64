//! Writing that is cut short leaves the old file, and nothing else.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use crate::Folder;

const OUTPUTS: [&str; 3] = ["out.npy", "out.npz", "out.safetensors"];

fn folder_with(output: &str, elements: usize) -> Folder {
    let folder = Folder::new();
    folder.write("m.ein", format!("input x: f32[]\noutput y=broadcast_to(x, ({elements},))"));
    folder.write(output, "precious");
    folder
}

fn assert_untouched(folder: &Folder, output: &str) {
    assert_eq!(folder.read(output), b"precious");
    assert_eq!(fs::read_dir(folder.path("")).unwrap().count(), 2);
}

/// A limit on the size of files stands in for the disk. It ends the process, unless its signal is ignored.
#[test]
fn a_full_disk() {
    for output in OUTPUTS {
        let folder = folder_with(output, 100_000);
        let limited = |setup: &str| {
            let script = format!("ulimit -c 0; ulimit -f 8; {setup} exec \"$0\" run m.ein --random 0 -o {output}");
            let mut shell = Command::new("sh");
            shell.args(["-c", &script, env!("CARGO_BIN_EXE_einjit")]).current_dir(folder.path("")).output().unwrap()
        };
        let refused = limited("trap '' XFSZ;");
        assert_eq!(refused.status.code(), Some(1));
        assert!(refused.stderr.starts_with(format!("error: cannot write {output}: ").as_bytes()), "{refused:?}");
        assert!(!limited("").status.success());
        assert_untouched(&folder, output);
    }
}

#[test]
fn a_signal_in_the_middle_of_writing() {
    let interrupt = || {
        let folder = folder_with("out.npy", 30_000_000);
        let mut child = folder.command("run m.ein --random 0 -o out.npy").spawn().unwrap();
        let is_begun_draft = |entry: fs::DirEntry| {
            entry.file_name().as_encoded_bytes()[0] == b'.' && entry.metadata().is_ok_and(|draft| draft.len() > 0)
        };
        while child.try_wait().unwrap().is_none() {
            if fs::read_dir(folder.path("")).unwrap().flatten().any(is_begun_draft) {
                // SAFETY: it only sends a signal, to a child that has not been waited for.
                unsafe { libc::kill(child.id() as i32, libc::SIGTERM) };
                break;
            }
            std::thread::yield_now();
        }
        let status = child.wait().unwrap();
        (fs::metadata(folder.path("out.npy")).unwrap().len() != 128 + 120_000_000).then_some((folder, status))
    };
    // On a busy machine the command may finish first.
    let (folder, status) = std::iter::repeat_with(interrupt).take(20).flatten().next().unwrap();
    assert_eq!(status.signal(), Some(libc::SIGTERM));
    assert_untouched(&folder, "out.npy");
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_standard_output_is_an_error() {
    let folder = folder_with("out.npy", 3);
    for line in ["run m.ein --random 0", "explain m.ein"] {
        let full = fs::File::options().write(true).open("/dev/full").unwrap();
        let output = folder.command(line).stdout(full).output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert!(output.stderr.starts_with(b"error: cannot write to standard output"));
    }
}
