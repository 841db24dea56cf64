//! The dispatcher. One test, since it changes the whole process.

use std::sync::Arc;

use einjit::{
    BackendProgram, Device, DeviceBackend, Dispatcher, ErrorKind, Executable, Options, Result, Specialized, Tensor,
    compile_with,
};

/// Answers every program with its number.
#[derive(Clone, Copy)]
struct Marker(i32);

impl DeviceBackend for Marker {
    fn compile(&self, _: &Specialized, _: &[&[isize]], _: &Options) -> Result<Arc<dyn Executable>> {
        Ok(Arc::new(*self))
    }
}

impl Executable for Marker {
    fn run(&self, _: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![Tensor::scalar(self.0)])
    }
}

struct Absent;

impl DeviceBackend for Absent {
    fn compile(&self, _: &Specialized, _: &[&[isize]], _: &Options) -> Result<Arc<dyn Executable>> {
        Err(einjit::Error::new(ErrorKind::Unsupported, "no gpu"))
    }
}

#[test]
fn slots_are_filled_and_replaced_while_programs_run() {
    let program: BackendProgram = "input x: i32[]\ny = -x\noutput y".parse().unwrap();
    let inputs = [Tensor::scalar(5i32)];
    let on = |device| compile_with(&program, &inputs, &Options::default().device(device).fallback(false));
    let answer = |compiled: &einjit::Compiled| compiled.run(&inputs).unwrap()[0].to_vec::<i32>().unwrap()[0];
    let dispatcher = Dispatcher::global();

    assert_eq!(dispatcher.for_device(Device::Gpu).is_ok(), cfg!(feature = "cuda"));
    dispatcher.register_backend(Device::Gpu, Absent);
    assert_eq!(on(Device::Gpu).unwrap_err().kind(), ErrorKind::Unsupported);
    let lenient = Options::default().device(Device::Gpu).warn(false);
    match compile_with(&program, &inputs, &lenient) {
        Ok(compiled) => {
            assert_eq!((answer(&compiled), compiled.report().device), (-5, Device::Cpu));
            assert!(compiled.report().fallback.as_ref().unwrap().contains("gpu"));
        }
        Err(_) => assert!(!lenient.resolved().unwrap().fallback),
    }

    dispatcher.register_backend(Device::Cpu, Marker(1));
    dispatcher.register_backend(Device::Gpu, Marker(2));
    let (cpu, gpu) = (on(Device::Cpu).unwrap(), on(Device::Gpu).unwrap());
    assert_eq!((answer(&cpu), answer(&gpu), gpu.report().device), (1, 2, Device::Gpu));
    std::thread::scope(|scope| {
        for number in 10..14 {
            let (on, answer, gpu) = (&on, &answer, &gpu);
            scope.spawn(move || {
                for _ in 0..200 {
                    dispatcher.register_backend(Device::Gpu, Marker(number));
                    assert!((10..14).contains(&answer(&on(Device::Gpu).unwrap())));
                    assert_eq!(answer(gpu), 2);
                }
            });
        }
    });
}
