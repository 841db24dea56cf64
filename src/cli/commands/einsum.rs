//! `einjit einsum`

use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use einjit_files::ArrayFile;

use crate::cli::console;
use crate::cli::execution::Execution;
use crate::cli::progress::Bar;
use crate::{
    Builder, Objective, PathOptions, PathStrategy, Result, SearchOptions, Semiring, Tensor, TensorType, contract_path,
};

/// Contract arrays from files
#[derive(Args)]
#[command(after_help = "Example:\n  einjit einsum 'ij,jk->ik' a.npy b.npy -o c.npy")]
pub(in crate::cli) struct Einsum {
    /// NumPy's notation, in quotes so that the shell leaves `>` alone
    #[arg(allow_hyphen_values = true)]
    subscripts: String,
    /// One file per operand
    #[arg(required = true, value_name = "FILE")]
    operands: Vec<PathBuf>,
    /// sum (of products), log (log-sum-exp of sums) or max (of sums)
    #[arg(long, default_value_t)]
    semiring: Semiring,
    /// auto, a time to search for such as 10s, or a path such as '[[1,2],[0,1]]'
    #[arg(long, default_value = "auto", value_parser = order)]
    order: PathStrategy,
    #[command(flatten)]
    execution: Execution,
}

impl Einsum {
    pub fn execute(self) -> Result<()> {
        let Self { subscripts, operands: paths, semiring, order, execution } = self;
        let arrays = paths.iter().map(|path| ArrayFile::open(path)?.only_array()).collect::<Result<Vec<_>>>()?;
        let (mut builder, mut operands) = (Builder::new(), Vec::new());
        for (position, (path, array)) in paths.iter().zip(&arrays).enumerate() {
            // Errors call an operand by its file's name, if that can be a name and is not yet taken.
            let ty = TensorType::new(array.dtype(), array.shape());
            let stem = path.file_stem().unwrap_or_default().to_string_lossy();
            let named = if stem.starts_with("operand") { None } else { builder.input(stem, ty.clone()).ok() };
            operands.push(named.map_or_else(|| builder.input(format!("operand{position}"), ty), Ok)?);
        }
        let path = match order {
            PathStrategy::Given(path) => Some(path),
            PathStrategy::Search(search) => {
                // Faults should show before a long search, not after it.
                builder.clone().einsum_with(&subscripts, &operands, semiring, None)?;
                execution.output.iter().try_for_each(|destination| destination.check(&["result".to_owned()]))?;
                Some(search_path(&subscripts, &arrays, search)?)
            }
            _ => None,
        };
        let result = builder.einsum_with(&subscripts, &operands, semiring, path.as_deref())?;
        execution.run(&builder.finish_named(&[("result", result)])?, &arrays)
    }
}

/// Prints the path too, so that it can be passed back.
fn search_path(subscripts: &str, arrays: &[Tensor], mut search: SearchOptions) -> Result<Vec<Vec<usize>>> {
    if let Some(bar) = Bar::on_terminal("searching") {
        search.progress = Some(Arc::new(move |progress| bar.show(progress.fraction)));
    }
    let shapes: Vec<&[usize]> = arrays.iter().map(Tensor::shape).collect();
    let mut options = PathOptions::default();
    options.strategy = PathStrategy::Search(search);
    let (path, _) = contract_path(subscripts, &shapes, &options)?;
    // That erases the bar.
    drop(options);
    console::remark(format_args!("order: {}", format!("{path:?}").replace(' ', "")));
    Ok(path)
}

fn order(text: &str) -> Result<PathStrategy, String> {
    let text: String = text.split_whitespace().collect();
    let search = |seconds: f64| {
        let mut search = SearchOptions::default();
        (search.seconds, search.objective) = (seconds, Objective::Time);
        PathStrategy::Search(search)
    };
    let step = |step: &str| step.split(',').map(|position| position.parse().ok()).collect::<Option<Vec<usize>>>();
    let strategy = match (text.strip_suffix('s'), text.strip_prefix("[[").and_then(|rest| rest.strip_suffix("]]"))) {
        (Some(seconds), _) => seconds.parse().ok().filter(|seconds| (0.0..1e9).contains(seconds)).map(search),
        (_, Some(steps)) => steps.split("],[").map(step).collect::<Option<_>>().map(PathStrategy::Given),
        _ => (text == "auto").then_some(PathStrategy::Auto),
    };
    strategy.ok_or_else(|| "expected auto, a time such as 10s, or a path such as [[1,2],[0,1]]".to_owned())
}
