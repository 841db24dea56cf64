//! File tests: a case as a `.ein` file, whose `#:` comments give the setup and the inputs. docs/testing.md lists them.

use std::fmt;
use std::str::FromStr;

use crate::case::{Case, Input, Setup};
use crate::guarded::Edge;
use crate::{BackendProgram, Constant, DType, Error, ErrorKind, Instruction, Op, Result, Specialized};

/// Keeps a mistyped number from asking for all the machine's memory.
const MOST_ELEMENTS: usize = 1 << 26;

impl Case {
    /// The case that `text` describes. Errors say that it comes from `file`.
    pub fn parse(text: &str, file: &str) -> Result<Self> {
        let specialized = Specialized::of(BackendProgram::parse_named(text, file)?)?;
        let program = specialized.program().clone();
        if let Some((value, _)) = program.instructions().find(|(_, instruction)| is_large(instruction)) {
            return Err(program.locate(value, Error::new(ErrorKind::Value, too_large())));
        }
        let plain = |&input| Input::plain(specialized.dtype(input), specialized.shape(input));
        let inputs = program.inputs().iter().map(plain).collect();
        let mut case = Self { program, setup: Setup::default(), inputs, choices: Vec::new() };
        for (number, line) in (1..).zip(text.lines()) {
            let Some(setting) = line.trim().strip_prefix("#:") else { continue };
            case.set(setting).map_err(|cause| Error::new(ErrorKind::Value, format!("{file}:{number}: {cause}")))?;
        }
        Ok(case)
    }

    fn set(&mut self, setting: &str) -> Result<(), String> {
        let (key, value) = setting.split_once('=').ok_or("expected `#: setting = value`")?;
        let (key, value) = (key.trim(), value.trim());
        match key.split_once('.') {
            None if key == "threads" => self.setup.threads = number(value, 1, 1024)?,
            None if key == "memory" => self.setup.memory = Some(number(value.trim_end_matches('%'), 0, 100)?),
            None if key == "shift" => self.setup.shift = number(value, 0, 63)?,
            None if (key, value) == ("edge", "first") => self.setup.edge = Edge::First,
            None if (key, value) == ("edge", "last") => self.setup.edge = Edge::Last,
            None => return Err(format!("`{key} = {value}` is no setting")),
            Some((name, key)) => {
                let position = self.program.input_names().position(|other| other == name);
                return self.inputs[position.ok_or(format!("`{name}` is no input"))?].set(key, value);
            }
        }
        Ok(())
    }

    /// The whole case as a file test. [`Display`](fmt::Display) leaves out the elements, which may be millions.
    pub fn file_test(&self) -> String {
        let mut text = Self { choices: Vec::new(), ..self.clone() }.to_string();
        for (name, input) in self.program.input_names().zip(&self.inputs) {
            if !input.bytes.is_empty() && input.bytes != Input::plain(input.dtype, &[]).bytes {
                let dtype = written_as(input.dtype);
                let elements = Constant::new(dtype, &[input.bytes.len() / dtype.size()], &*input.bytes).unwrap();
                text += &format!("#: {name}.elements = {}\n", list(elements.literals().map(|x| x.shortest(dtype))));
            }
        }
        text
    }

    /// A comment on how to generate the case again, if it was generated.
    pub fn rerun_hint(&self) -> String {
        let seed: String = self.choices.iter().map(|byte| format!("{byte:02x}")).collect();
        if seed.is_empty() { seed } else { format!("# To generate the case again, set EINJIT_TEST_CASE=0x{seed}\n") }
    }
}

impl Input {
    fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let items = || value.split(',').map(str::trim);
        match key {
            "shift" => self.shift = number(value, 0, 63)?,
            "strides" => {
                let most = MOST_ELEMENTS as isize;
                self.strides = items().map(|item| number(item, -most, most)).collect::<Result<_, _>>()?;
                if self.strides.len() != self.shape.len() {
                    return Err(format!("expected one stride for each of {} axes", self.shape.len()));
                }
                if self.offset_and_span().1 > MOST_ELEMENTS {
                    return Err(too_large());
                }
            }
            "elements" => {
                // The comma inside `complex(1, 2)` parts no elements.
                let (dtype, count) = (written_as(self.dtype), items().filter(|item| !item.ends_with(')')).count());
                let text = format!("const c: {dtype}[{count}] = [{value}]\noutput c");
                let program: BackendProgram = text.parse().map_err(|error: Error| error.message().to_owned())?;
                if let Op::Constant(constant) = &program.instruction(program.outputs()[0]).op {
                    self.bytes = constant.bytes().to_vec();
                }
            }
            _ => return Err(format!("`{key}` is no setting of an input; expected strides, shift or elements")),
        }
        Ok(())
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.program)?;
        let (Setup { threads, memory, edge, shift }, default) = (self.setup, Setup::default());
        let mut settings = vec![
            (threads != default.threads).then(|| format!("threads = {threads}")),
            memory.map(|percent| format!("memory = {percent}%")),
            (edge == Edge::First).then(|| "edge = first".to_owned()),
            (shift != 0).then(|| format!("shift = {shift}")),
        ];
        for (name, input) in self.program.input_names().zip(&self.inputs) {
            let is_row_major = input.strides == *einjit_runtime::row_major_strides(&input.shape);
            settings.push((!is_row_major).then(|| format!("{name}.strides = {}", list(input.strides.iter()))));
            settings.push((input.shift != 0).then(|| format!("{name}.shift = {}", input.shift)));
        }
        settings.iter().flatten().try_for_each(|setting| writeln!(f, "#: {setting}"))?;
        f.write_str(&self.rerun_hint())
    }
}

/// Whether it, or anything in its body, has too many elements or steps.
fn is_large(instruction: &Instruction) -> bool {
    let Op::Loop(repeated) = &instruction.op else {
        return instruction.ty.shape().is_none_or(|shape| shape.iter().product::<usize>() > MOST_ELEMENTS);
    };
    crate::stepwise::steps(instruction) > MOST_ELEMENTS
        || repeated.body().instructions().any(|(_, each)| is_large(each))
}

/// A `bool` may be any byte.
fn written_as(dtype: DType) -> DType {
    if dtype == DType::Bool { DType::U8 } else { dtype }
}

fn list(items: impl Iterator<Item: fmt::Display>) -> String {
    items.map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn number<T: FromStr + PartialOrd + fmt::Display>(text: &str, least: T, most: T) -> Result<T, String> {
    let number = text.parse().ok().filter(|number| least <= *number && *number <= most);
    number.ok_or_else(|| format!("`{text}` is no integer from {least} to {most}"))
}

fn too_large() -> String {
    format!("an array in a file test may span at most {MOST_ELEMENTS} elements")
}
