//! Safetensors files, in and out.

use crate::Folder;

fn file(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

fn entry(name: &str, dtype: &str, shape: &str, offsets: &str) -> String {
    format!(r#""{name}":{{"dtype":"{dtype}","shape":{shape},"data_offsets":{offsets}}}"#)
}

#[test]
fn inputs_are_found_by_name_and_outputs_are_aligned() {
    let folder = Folder::new();
    folder.write("m.ein", "input x: bf16[2]\nparam w: f32[]\noutput positive=x > 0, y=x * w");
    let entries = [
        entry("w", "F32", "[]", "[5,9]"),
        entry("unread", "F8_E4M3", "[1]", "[4,5]"),
        entry("x", "BF16", "[2]", "[0,4]"),
    ];
    let header = format!(r#"{{"__metadata__":{{"format":"pt"}},{}}}  "#, entries.join(","));
    folder.write("in.safetensors", file(&header, &[&[0xc0, 0x3f, 0x00, 0xc0, 0], &3.0_f32.to_le_bytes()[..]].concat()));
    folder.succeeds("run m.ein in.safetensors -o out.safetensors");
    let header = format!("{{{},{}}}", entry("y", "F32", "[2]", "[0,8]"), entry("positive", "BOOL", "[2]", "[8,10]"));
    let padded = format!("{header:0$}", header.len().next_multiple_of(8));
    let data = [&4.5_f32.to_le_bytes()[..], &(-6.0_f32).to_le_bytes(), &[1, 0]].concat();
    assert_eq!(folder.read("out.safetensors"), file(&padded, &data));
    folder.fails("einsum i in.safetensors", 1, "it holds [w, unread, x]");
    folder.fails("run in.safetensors", 1, "must be a program");
}

#[test]
fn damaged_and_lying_files_are_errors() {
    let folder = Folder::new();
    let single = |dtype, shape, offsets| file(&format!("{{{}}}", entry("x", dtype, shape, offsets)), &[0; 8]);
    let cases = [
        (single("F32", "[2]", "[0,8]")[..20].to_vec(), "in a file of 20"),
        (b"\xff\xff\xff\xff\0\0\0\0{}".to_vec(), "claims to be 4294967295 bytes"),
        (file("{\"x\":", &[]), "not valid JSON"),
        (file("{\"x\":7}", &[]), "no valid `dtype`"),
        (single("F32", "[1000000000000]", "[0,4000000000000]"), "of 8 bytes of data"),
        (single("F32", "[1000000000000]", "[0,8]"), "of 4000000000000 bytes, at 0 to 8"),
        (single("F32", "[4294967296,4294967296]", "[0,0]"), "too large"),
        (single("F32", "[2]", "[8,0]"), "at 8 to 0"),
        (single("F32", "[-2]", "[0,8]"), "no valid `shape`"),
        (single("F32", "[2]", "[0]"), "no valid `data_offsets`"),
        (single("F8_E5M2", "[8]", "[0,8]"), "`F8_E5M2` is not supported"),
    ];
    for (contents, words) in cases {
        folder.write("x.safetensors", contents);
        folder.fails("einsum i x.safetensors", 1, words);
    }
}

#[test]
fn what_the_format_cannot_hold_is_refused() {
    let folder = Folder::new();
    folder.write("m.ein", "input z: c128[2]\noutput z");
    folder.fails("run m.ein --random 0 -o out.safetensors", 1, "c128, which safetensors cannot hold; use out.npz");
    folder.write("m.ein", "output __metadata__=1.5");
    folder.fails("run m.ein -o out.safetensors", 1, "reserves the name");
}
