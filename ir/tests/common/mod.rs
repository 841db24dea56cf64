use einjit_ir::BackendProgram;

pub fn parse(text: &str) -> BackendProgram {
    text.parse().unwrap_or_else(|error| panic!("{error}"))
}

pub fn assert_round_trip(program: &BackendProgram) {
    program.verify().unwrap();
    let text = program.to_string();
    assert_eq!(&parse(&text), program, "{text}");
    assert_eq!(parse(&text).to_string(), text);
}
