//! Array files, in and out.

use std::fs;
use std::io::{Cursor, Write};
use std::process::Stdio;

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::{Folder, header, npy, npy_f32};

fn npz(method: CompressionMethod, members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, contents) in members {
        zip.start_file(format!("{name}.npy"), SimpleFileOptions::default().compression_method(method)).unwrap();
        zip.write_all(contents).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

#[test]
fn a_product_is_written_as_numpy_would() {
    let folder = Folder::new();
    folder.write_f32("a.npy", "(2, 2)", &[1.0, 2.0, 3.0, 4.0]);
    assert_eq!(folder.succeeds("einsum ij,jk->ik a.npy a.npy -o c.npy"), "");
    let padded = format!("{:117}\n", header("<f4", "(2, 2, )").trim_end());
    assert_eq!(folder.read("c.npy"), npy(1, &padded, &[7.0_f32, 10.0, 15.0, 22.0].map(f32::to_le_bytes).concat()));
}

#[test]
fn every_form_of_npy_is_read() {
    let folder = Folder::new();
    let counting = [1, 2, 3, 4, 5, 6_i32];
    let (little, big) = (counting.map(i32::to_le_bytes).concat(), counting.map(i32::to_be_bytes).concat());
    let by_rows = "i32[2, 3] =\n[[1, 2, 3],\n [4, 5, 6]]";
    let cases = [
        (npy(1, &header("<i4", "(2, 3)"), &little), by_rows),
        (npy(2, &header(">i4", "(2, 3)"), &big), by_rows),
        (npy(3, r#"{"shape":(2L,3L),"fortran_order":False,"descr":"<i4"}"#, &little), by_rows),
        (npy(1, &header("<i4", "(2, 3)").replace("False", "True"), &little), "i32[2, 3] =\n[[1, 3, 5],\n [2, 4, 6]]"),
        (npy(1, &header(">f8", "()"), &0.1_f64.to_be_bytes()), "f64[] = 0.1"),
        (npy(1, &header("<f4", "(0, 3)"), &[]), "f32[0, 3] = []"),
        (npy(1, &header("|b1", "(3,)"), &[0, 1, 7]), "bool[3] = [False, True, True]"),
    ];
    for (file, printed) in cases {
        folder.write("x.npy", file);
        assert_eq!(folder.succeeds("einsum ... x.npy"), format!("result: {printed}\n"));
    }
}

#[test]
fn every_element_type_survives_a_file() {
    let folder = Folder::new();
    let complex = [1.5_f32, -2.0].map(f32::to_be_bytes).concat();
    let cases: [(&str, &[u8], &str); 5] = [
        (">c8", &complex, "c64[] = complex(1.5, -2.0)"),
        (">f2", &[0x2e, 0x66], "f16[] = 0.1"),
        ("<V2", &[0xc0, 0x3f], "bf16[] = 1.5"),
        ("|i1", &[0xff], "i8[] = -1"),
        ("<u8", &[0xff; 8], "u64[] = 18446744073709551615"),
    ];
    for (descr, data, printed) in cases {
        folder.write("x.npy", npy(1, &header(descr, "()"), data));
        folder.succeeds("einsum -> x.npy -o y.npz --backend interpreter");
        assert_eq!(folder.succeeds("einsum -> y.npz --backend interpreter"), format!("result: {printed}\n"));
    }
}

#[test]
fn damaged_and_lying_files_are_errors() {
    let folder = Folder::new();
    let sound = npy_f32("(2,)", &[1.0, 2.0]);
    let mut corrupted = npz(CompressionMethod::Stored, &[("x", &sound)]);
    let data = corrupted.windows(sound.len()).position(|window| window == sound).unwrap();
    corrupted[data + sound.len() - 1] ^= 1;
    let lying = npy_f32("(1000000000000,)", &[1.0]);
    let cases = [
        (vec![], "not a .npy, .npz or .safetensors file"),
        (b"1,2,3\n4,5,6\n".to_vec(), "not a .npy, .npz or .safetensors file"),
        (sound[..30].to_vec(), "ends inside its header"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff".to_vec(), "claims to be 4294967295 bytes"),
        (npy(4, "", &[]), "version 4.0"),
        (lying.clone(), "of 4000000000000 bytes, but only 4 follow"),
        (npz(CompressionMethod::Deflated, &[("x", &lying)]), "but only 4 follow"),
        (npy_f32("(1,)", &[1.0, 2.0]), "but more follow"),
        (npy_f32("(4294967296, 4294967296)", &[]), "4294967296"),
        (npy_f32("(-1,)", &[]), "no valid `shape`"),
        (npy(1, &header("|O", "(1,)"), &[]), "`|O` is not supported"),
        (npy(1, "{'descr': [('a', '<f4')]}", &[]), "records"),
        (corrupted[..corrupted.len() / 2].to_vec(), "cannot read"),
        (corrupted, "checksum"),
    ];
    for (file, words) in cases {
        folder.write("x.npy", file);
        folder.fails("einsum i x.npy", 1, words);
    }
    folder.fails("einsum i missing.npy", 1, "cannot read missing.npy");
}

#[test]
fn archives_give_inputs_and_take_outputs_by_name() {
    let folder = Folder::new();
    folder.write("m.ein", "input x: f32[n]\nparam w: f32[]\ny = x * w\noutput y, total=sum(y)");
    let (x, w) = (npy_f32("(2,)", &[1.0, 2.0]), npy_f32("()", &[3.0]));
    folder.write("in.npz", npz(CompressionMethod::Deflated, &[("w", &w), ("notes", b"unread"), ("x", &x)]));
    assert_eq!(folder.succeeds("run m.ein in.npz"), "y: f32[2] = [3.0, 6.0]\ntotal: f32[] = 9.0\n");

    folder.write_f32("w.npy", "()", &[10.0]);
    folder.succeeds("run m.ein w.npy in.npz -o out.npz");
    folder.write("show.ein", "input total: f32[]\ninput y: f32[2]\noutput total, y");
    assert_eq!(folder.succeeds("run show.ein out.npz"), "total: f32[] = 30.0\ny: f32[2] = [10.0, 20.0]\n");

    folder.fails("run m.ein out.npz", 1, "no array named after an input; it holds [y, total]");
    folder.fails("run m.ein in.npz in.npz", 1, "`x` is given twice");
    folder.fails("run m.ein in.npz -o out.npy", 1, "use out.npz");
}

#[test]
fn pytorchs_files_are_named_whatever_their_extension() {
    let folder = Folder::new();
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for name in ["weights/data.pkl", "weights/data/0", "weights/version"] {
        zip.start_file(name, SimpleFileOptions::default()).unwrap();
    }
    let zipped = zip.finish().unwrap().into_inner();
    let legacy = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.".to_vec();
    folder.write("m.ein", "input x: f32[]\noutput x");
    for (file, name) in [&zipped, &legacy].into_iter().flat_map(|file| ["x.pt", "x.npz", "x"].map(|name| (file, name)))
    {
        folder.write(name, file);
        for line in [format!("einsum i {name}"), format!("run m.ein {name}"), format!("run m.ein x={name}")] {
            folder.fails(&line, 1, "`torch.save`");
            folder.fails(&line, 1, "save its arrays with `numpy.savez`");
        }
        folder.fails(&format!("run {name}"), 1, "must be a program");
    }
}

#[cfg(unix)]
#[test]
fn every_format_comes_through_a_pipe() {
    let folder = Folder::new();
    let piped = |line: &str, temporary: &str, contents: &[u8]| {
        let (reader, mut writer) = std::io::pipe().unwrap();
        let mut command = folder.command(line);
        command.env("TMPDIR", folder.path(temporary)).stdin(reader).stdout(Stdio::piped()).stderr(Stdio::piped());
        let child = command.spawn().unwrap();
        drop(command);
        // It may arrive in pieces that are too short to tell the format by, and the command may fail before the end.
        let _ = contents.chunks(3).try_for_each(|piece| writer.write_all(piece));
        drop(writer);
        let output = child.wait_with_output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    folder.write_f32("x.npy", "(30000,)", &[1.0; 30_000]);
    for name in ["y.npy", "y.npz", "y.safetensors"] {
        folder.succeeds(&format!("einsum i x.npy -o {name}"));
        assert_eq!(piped("einsum i-> /dev/stdin", "", &folder.read(name)), "result: f32[] = 30000.0\n");
    }
    assert_eq!(fs::read_dir(folder.path("")).unwrap().count(), 4);
    let archive = folder.read("y.npz");
    assert!(piped("einsum i,i /dev/stdin /dev/stdin", "", &archive).contains("only one argument can read it"));
    assert!(piped("einsum i /dev/stdin", "nowhere", &archive).contains("set TMPDIR, or pass a file"));
}

#[test]
fn a_failed_run_leaves_the_output_whole() {
    let folder = Folder::new();
    folder.write("m.ein", "input x: f32[3]\ninput i: i64[]\ny = take(x, i, axis=0)\noutput y");
    folder.write("i.npy", npy(1, &header("<i8", "()"), &7_i64.to_le_bytes()));
    folder.write("out.npy", "precious");
    folder.fails(
        "run m.ein i=i.npy --random 0 -o out.npy",
        1,
        "index 7 is out of range for an axis of extent 3\n --> m.ein:3:5",
    );
    assert_eq!(folder.read("out.npy"), b"precious");
    assert_eq!(fs::read_dir(folder.path("")).unwrap().count(), 3);
    folder.fails("run m.ein --random 0 -o nowhere/out.npy", 1, "cannot write nowhere/out.npy");
}

#[cfg(unix)]
#[test]
fn replacing_an_output_keeps_its_link_and_permissions() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let folder = Folder::new();
    folder.write_f32("x.npy", "(2,)", &[1.0, 2.0]);
    folder.write("real.npy", "old");
    fs::set_permissions(folder.path("real.npy"), fs::Permissions::from_mode(0o640)).unwrap();
    symlink("real.npy", folder.path("link.npy")).unwrap();
    folder.succeeds("einsum i-> x.npy -o link.npy");
    assert!(folder.read("real.npy").ends_with(&3.0_f32.to_le_bytes()));
    assert_eq!(fs::metadata(folder.path("real.npy")).unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let folder = Folder::new();
    folder.write_f32("x.npy", "(2,)", &[1.0, 2.0]);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = folder.command("einsum i x.npy").stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &[][..]));
}
