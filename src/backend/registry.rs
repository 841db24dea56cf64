//! The process-wide table of backends by name.

use std::any::{Any, type_name};
use std::collections::HashSet;
use std::sync::{Arc, LazyLock, PoisonError, RwLock};

use super::jit::JitCompiler;
use crate::{
    BackendArray, BackendCompiler, BackendFunctions, BackendProgram, DefaultCompiler, Error, ErrorKind, Options,
    ReferenceFunctions, Result, Tensor,
};
#[cfg(feature = "cuda")]
use {super::resident::HostInterpreter, crate::GpuTensor};

pub(crate) const INTERPRETER: &str = "interpreter";
pub(crate) const JIT: &str = "jit";

/// The oldest first. The built-in names have an entry for each built-in array type.
static REGISTRY: LazyLock<RwLock<Vec<Arc<dyn AnyBackend>>>> = LazyLock::new(|| {
    RwLock::new(vec![
        Backend::erased(INTERPRETER, ReferenceFunctions, None, None),
        Backend::erased(JIT, ReferenceFunctions, Some(Box::new(JitCompiler)), Some(|_| true)),
        #[cfg(feature = "cuda")]
        Arc::new(Backend::resident(INTERPRETER, HostInterpreter, None)),
        #[cfg(feature = "cuda")]
        Arc::new(Backend::resident(JIT, JitCompiler, Some(|_| true))),
    ])
});

/// A registered backend for arrays of type `A`.
pub(crate) struct Backend<A> {
    pub name: String,
    pub compiler: Arc<dyn BackendCompiler<A>>,
    /// What runs when `compiler` cannot take a program.
    pub interpreter: Arc<dyn BackendCompiler<A>>,
    is_array: Option<fn(&A) -> bool>,
}

impl<A: BackendArray> Backend<A> {
    fn erased(
        name: &str,
        functions: impl BackendFunctions<Array = A>,
        compiler: Option<Box<dyn BackendCompiler<A>>>,
        is_array: Option<fn(&A) -> bool>,
    ) -> Arc<dyn AnyBackend> {
        let interpreter: Arc<dyn BackendCompiler<A>> = Arc::new(DefaultCompiler::new(functions));
        let compiler = compiler.map_or_else(|| interpreter.clone(), Arc::from);
        Arc::new(Self { name: name.to_owned(), compiler, interpreter, is_array })
    }
}

#[cfg(feature = "cuda")]
impl Backend<GpuTensor> {
    fn resident(
        name: &str,
        compiler: impl BackendCompiler<GpuTensor>,
        is_array: Option<fn(&GpuTensor) -> bool>,
    ) -> Self {
        Self { name: name.to_owned(), compiler: Arc::new(compiler), interpreter: Arc::new(HostInterpreter), is_array }
    }
}

type OnTensors = Box<dyn Fn(&[Tensor]) -> Result<Vec<Tensor>>>;

/// A [`Backend`] of any array type.
pub(super) trait AnyBackend: Any + Send + Sync {
    fn name(&self) -> &str;
    fn array_type(&self) -> &'static str;
    /// The backend's own compiler, with conversions around it.
    fn compile_for_tensors(&self, program: &BackendProgram, inputs: &[Tensor], options: &Options) -> Result<OnTensors>;
}

impl<A: BackendArray> AnyBackend for Backend<A> {
    fn name(&self) -> &str {
        &self.name
    }

    fn array_type(&self) -> &'static str {
        type_name::<A>()
    }

    fn compile_for_tensors(&self, program: &BackendProgram, inputs: &[Tensor], options: &Options) -> Result<OnTensors> {
        let convert = |inputs: &[Tensor]| inputs.iter().map(A::from_tensor).collect::<Result<Vec<_>>>();
        let compiled = self.compiler.compile_with(program, &convert(inputs)?, options)?;
        Ok(Box::new(move |inputs| compiled.run(&convert(inputs)?)?.iter().map(A::to_tensor).collect()))
    }
}

/// Registers a backend under a name, which must not be empty, in place of any other of that name.
///
/// Without a `compiler` it gets [`DefaultCompiler`]; with one, `functions` run what that cannot take. `is_array` lets
/// the backend be chosen without its name: among the backends of the inputs' array type, the newest whose predicate
/// holds for every input wins.
pub fn register_backend<A: BackendArray>(
    name: &str,
    functions: impl BackendFunctions<Array = A>,
    compiler: Option<Box<dyn BackendCompiler<A>>>,
    is_array: Option<fn(&A) -> bool>,
) -> Result<()> {
    if name.trim().is_empty() {
        return Err(Error::new(ErrorKind::Value, "a backend's name must not be empty"));
    }
    let backend = Backend::erased(name, functions, compiler, is_array);
    let mut registry = REGISTRY.write().unwrap_or_else(PoisonError::into_inner);
    let replaced: Vec<_> = registry.extract_if(.., |old| old.name() == name).collect();
    registry.push(backend);
    // A destructor may come back here.
    drop(registry);
    drop(replaced);
    Ok(())
}

/// The names of the registered backends, the oldest first.
pub fn registered_backends() -> Vec<String> {
    let mut seen = HashSet::new();
    snapshot().iter().map(|backend| backend.name().to_owned()).filter(|name| seen.insert(name.clone())).collect()
}

/// A copy, so that no lock is held while a backend's own code runs.
fn snapshot() -> Vec<Arc<dyn AnyBackend>> {
    REGISTRY.read().unwrap_or_else(PoisonError::into_inner).clone()
}

pub(super) fn named(name: &str) -> Result<Arc<dyn AnyBackend>> {
    snapshot().into_iter().find(|backend| backend.name() == name).ok_or_else(|| {
        let registered = registered_backends().join(", ");
        Error::new(ErrorKind::Value, format!("unknown backend `{name}`; the registered ones are {registered}"))
    })
}

fn typed<A: BackendArray>(backend: Arc<dyn AnyBackend>) -> Option<Arc<Backend<A>>> {
    (backend as Arc<dyn Any + Send + Sync>).downcast().ok()
}

/// The backend called `name`, or else the one that recognizes `inputs`.
pub(crate) fn find_backend<A: BackendArray>(name: Option<&str>, inputs: &[A]) -> Result<Arc<Backend<A>>> {
    if let Some(name) = name {
        let (takes, given) = (named(name)?.array_type(), type_name::<A>());
        return (snapshot().into_iter().filter(|backend| backend.name() == name).find_map(typed))
            .ok_or_else(|| Error::new(ErrorKind::Type, format!("backend `{name}` takes {takes}, not {given}")));
    }
    let mut matching = snapshot()
        .into_iter()
        .filter_map(typed::<A>)
        .filter(|backend| backend.is_array.is_some_and(|is_array| inputs.iter().all(is_array)));
    // No inputs satisfy every predicate, and that is no reason to prefer a newcomer.
    if inputs.is_empty() { matching.next() } else { matching.next_back() }.ok_or_else(|| {
        let (array, registered) = (type_name::<A>(), registered_backends().join(", "));
        let message = format!("no backend recognizes these {array} inputs; name one of {registered}");
        Error::new(ErrorKind::Type, message)
    })
}
