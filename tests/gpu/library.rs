//! Device tensors, streams and graphs, on the stand-in GPU.

use std::ffi::c_long;
use std::sync::Arc;

use einjit::{
    BackendProgram, Compiled, DType, Device, Element, ErrorKind, GpuStream, GpuTensor, Options, Tensor, compile_with,
};

use crate::emulation::{calls, with_stand_ins};
use crate::on_gpu;

fn upload<T: Element>(elements: Vec<T>, shape: &[usize], stream: &GpuStream) -> GpuTensor {
    GpuTensor::upload(&Tensor::from_vec(elements, shape).unwrap(), stream).unwrap()
}

fn elements<T: Element>(tensor: &GpuTensor) -> Vec<T> {
    tensor.download().unwrap().to_vec().unwrap()
}

fn compile(text: &str, inputs: &[GpuTensor]) -> Compiled<GpuTensor> {
    compile_with(&text.parse().unwrap(), inputs, &Options::default()).unwrap()
}

/// A view of `tensor`, from its element `offset`.
fn view(tensor: &GpuTensor, offset: usize, shape: &[usize], strides: &[isize]) -> GpuTensor {
    let (address, owner) = (tensor.address() + (offset * tensor.dtype().size()) as u64, Arc::new(tensor.clone()));
    // SAFETY: every caller stays within the tensor, which the view keeps alive.
    unsafe { GpuTensor::from_raw_parts(tensor.dtype(), address, shape, strides, tensor.stream(), owner) }.unwrap()
}

const ADD: &str = "input x: f32[8]\ninput y: f32[8]\nz = x + y\noutput z";

#[test]
#[ignore = "needs g++ and NVIDIA's wheels, which scripts/test provides"]
fn device_inputs_stay_on_the_device_and_a_call_does_not_wait() {
    with_stand_ins(|| {
        let stream = GpuStream::new(1).unwrap();
        let x = upload(vec![1_f32; 8], &[8], &stream);
        let add = compile(ADD, &[x.clone(), x.clone()]);
        assert_eq!((add.report().device, &add.report().backend[..], add.report().kernels), (Device::Gpu, "jit", 1));
        let waits = || {
            [c"cuMemcpyHtoDAsync_v2", c"cuMemcpyDtoHAsync_v2", c"cuStreamSynchronize", c"cuCtxSynchronize"].map(calls)
        };
        let before = waits();
        let y = (0..3).fold(x, |x, _| add.run(&[x.clone(), x]).unwrap().remove(0));
        assert_eq!((waits(), y.stream()), (before, &stream));
        // The launches are still queued.
        drop(add);
        assert_eq!(elements::<f32>(&y), [8.0; 8]);
        assert_ne!(waits(), before);
        drop(y);
        assert_eq!(calls(c"cuMemAllocFromPoolAsync"), calls(c"cuMemFreeAsync"));
    });
}

#[test]
#[ignore = "needs g++ and NVIDIA's wheels, which scripts/test provides"]
fn an_input_from_another_stream_is_waited_for_and_outlives_the_run() {
    with_stand_ins(|| {
        let [first, second] = [0, 0].map(|gpu| GpuStream::new(gpu).unwrap());
        let [x, y] = [(1_f32, &first), (10.0, &second)].map(|(value, stream)| upload(vec![value; 8], &[8], stream));
        let add = compile(ADD, &[x.clone(), y.clone()]);
        let pending = add.run(&[y.clone(), y]).unwrap().remove(0);
        let sum = add.run(&[x, pending]).unwrap().remove(0);
        // This would free the second input, if that did not wait for the first stream.
        second.synchronize().unwrap();
        assert_eq!((elements::<f32>(&sum), sum.stream()), (vec![21.0; 8], &first));
    });
}

#[test]
#[ignore = "needs g++ and NVIDIA's wheels, which scripts/test provides"]
fn mixed_gpus_are_an_error_and_each_gets_its_own_code() {
    with_stand_ins(|| {
        let [x, y] = [0, 1].map(|gpu| upload(vec![1_f32; 8], &[8], &GpuStream::default_of(gpu).unwrap()));
        let (add, mixed) = (compile(ADD, &[x.clone(), x.clone()]), [x, y.clone()]);
        let program: BackendProgram = ADD.parse().unwrap();
        for error in [add.run(&mixed).unwrap_err(), compile_with(&program, &mixed, &Options::default()).unwrap_err()] {
            assert_eq!(
                (error.kind(), error.message()),
                (ErrorKind::Value, "input 0 is on GPU 0, but input 1 is on GPU 1")
            );
        }
        let sum = add.run(&[y.clone(), y]).unwrap().remove(0);
        assert_eq!((elements::<f32>(&sum), sum.stream().ordinal()), (vec![2.0; 8], 1));
        assert!(GpuStream::default_of(2).unwrap_err().message().contains("GPU 2 was asked for"));
    });
}

#[test]
#[ignore = "needs g++ and NVIDIA's wheels, which scripts/test provides"]
fn other_strides_and_alignments_get_other_code() {
    with_stand_ins(|| {
        let x = upload((0..20).map(|i| i as f32).collect(), &[20], &GpuStream::default_of(0).unwrap());
        let add = compile(ADD, &[view(&x, 0, &[8], &[1]), view(&x, 8, &[8], &[1])]);
        let sum = |y: GpuTensor| elements::<f32>(&add.run(&[view(&x, 0, &[8], &[1]), y]).unwrap()[0]);
        assert_eq!(sum(view(&x, 1, &[8], &[1])), [1.0, 3.0, 5.0, 7.0, 9.0, 11.0, 13.0, 15.0]);
        assert_eq!(sum(view(&x, 19, &[8], &[-1])), [19.0; 8]);
        assert_eq!(elements::<f32>(&view(&x, 19, &[3], &[-4])), [19.0, 15.0, 11.0]);
        assert_eq!(add.run(&[x.clone(), x.clone()]).unwrap_err().kind(), ErrorKind::Value);
        // SAFETY: it is refused before anything is read.
        let odd =
            unsafe { GpuTensor::from_raw_parts(DType::F32, x.address() + 1, &[1], &[1], x.stream(), Arc::new(())) };
        assert_eq!(odd.unwrap_err().kind(), ErrorKind::Value);
    });
}

#[test]
#[ignore = "needs g++ and NVIDIA's wheels, which scripts/test provides"]
fn long_programs_are_replayed_as_a_graph_on_new_arrays_from_several_threads() {
    with_stand_ins(|| {
        let layer = "x = einsum('ij,jk->ik', x, w) + sum(x, axis=0) - sum(x, axis=1, keepdims=True)\n";
        // A scatter keeps such small layers from sharing one launch.
        let layers = format!(
            "const order: i64[3] = [2, 0, 1]\n{}",
            format!("{layer}x = scatter_add(w, order, x, axis=0)\n").repeat(4)
        );
        let program: BackendProgram =
            format!("input x: i64[3, 3]\ninput w: i64[3, 3]\n{layers}output x").parse().unwrap();
        let on_host = |seed: i64| {
            [1, 2].map(|step| Tensor::from_vec((0..9).map(|i| (seed + step * i) % 5).collect(), &[3, 3]).unwrap())
        };
        let compiled = compile_with(&program, &on_host(0), &on_gpu()).unwrap();
        let oracle = compile_with(&program, &on_host(0), &Options::default().backend("interpreter")).unwrap();
        let result = |compiled: &Compiled, seed| compiled.run(&on_host(seed)).unwrap()[0].to_vec::<i64>().unwrap();
        std::thread::scope(|scope| {
            for thread in 0..4 {
                let (compiled, oracle) = (&compiled, &oracle);
                scope.spawn(move || {
                    (thread..thread + 5).for_each(|seed| assert_eq!(result(compiled, seed), result(oracle, seed)))
                });
            }
        });
        let counts = [c"cuLaunchKernel", c"cuGraphInstantiateWithFlags", c"cuGraphLaunch"].map(calls);
        assert_eq!(counts, [compiled.report().kernels as c_long, 1, 19]);
    });
}

#[test]
#[ignore = "needs g++ and NVIDIA's wheels, which scripts/test provides"]
fn a_bad_index_is_the_same_error_as_on_the_cpu() {
    with_stand_ins(|| {
        let program: BackendProgram =
            "input x: f32[3]\ninput i: i64[2]\ny = take(x, i, axis=0)\noutput y".parse().unwrap();
        let inputs = |index: i64| {
            [Tensor::from_vec(vec![1_f32, 2.0, 3.0], &[3]).unwrap(), Tensor::from_vec(vec![0, index], &[2]).unwrap()]
        };
        let [gpu, cpu] =
            [on_gpu(), Options::default()].map(|options| compile_with(&program, &inputs(0), &options).unwrap());
        for index in [3, -4, i64::MIN] {
            assert_eq!(
                gpu.run(&inputs(index)).unwrap_err().to_string(),
                cpu.run(&inputs(index)).unwrap_err().to_string()
            );
        }
        assert_eq!(gpu.run(&inputs(-1)).unwrap()[0].to_vec::<f32>().unwrap(), [1.0, 3.0]);
    });
}

#[test]
#[ignore = "needs g++ and NVIDIA's wheels, which scripts/test provides"]
fn running_out_of_memory_is_an_error() {
    with_stand_ins(|| {
        let x = [upload(vec![1_f32; 64], &[64], &GpuStream::default_of(0).unwrap())];
        let huge = compile("input x: f32[64]\ny = broadcast_to(x, (100000000, 64))\noutput y", &x);
        assert_eq!(huge.run(&x).unwrap_err().message(), "cannot allocate 25600000000 bytes on the GPU");
        let softmax: BackendProgram =
            "input x: f32[64]\noutput softmax(einsum('i,j,k->ijk', x, x, x), axis=(0, 1, 2))".parse().unwrap();
        assert_eq!(compile_with(&softmax, &x, &on_gpu().memory_limit(100)).unwrap_err().kind(), ErrorKind::Memory);
    });
}

#[test]
#[ignore = "needs g++ and NVIDIA's wheels, which scripts/test provides"]
fn the_interpreter_and_the_cpu_take_device_inputs_when_asked() {
    with_stand_ins(|| {
        let x = upload(vec![1_f32; 8], &[8], &GpuStream::new(0).unwrap());
        let inputs = [x.clone(), (x.clone() + x).unwrap()];
        for options in [Options::default().backend("interpreter"), Options::default().device(Device::Cpu)] {
            let compiled = compile_with(&ADD.parse().unwrap(), &inputs, &options).unwrap();
            assert_eq!(
                (elements::<f32>(&compiled.run(&inputs).unwrap()[0]), compiled.report().device),
                (vec![3.0; 8], Device::Cpu)
            );
        }
        assert_eq!(calls(c"cuLaunchKernel"), 0);
    });
}

#[test]
#[ignore = "needs g++ and NVIDIA's wheels, which scripts/test provides"]
fn offsets_reach_past_32_bits() {
    with_stand_ins(|| {
        const FAR: usize = (1 << 31) + 64;
        let stream = GpuStream::default_of(0).unwrap();
        let mut bytes = vec![0_u8; FAR + 4];
        (bytes[1], bytes[FAR / 2 + 1], bytes[FAR + 1]) = (1, 2, 4);
        let rows = [view(&upload(bytes, &[FAR + 4], &stream), 0, &[3, 4], &[FAR as isize / 2, 1])];
        let sum = compile("input x: u8[3, 4]\ny = einsum('ij->j', x)\noutput y", &rows);
        assert_eq!(elements::<u8>(&sum.run(&rows).unwrap()[0]), [0, 7, 0, 0]);
    });
}

#[test]
#[ignore = "needs g++ and NVIDIA's wheels, which scripts/test provides"]
fn long_sums_stay_accurate_in_every_schedule() {
    with_stand_ins(|| {
        const TERMS: usize = 3_000_000;
        let tenths = |shape: &[usize]| Tensor::scalar(0.1_f32).broadcast_to(shape).unwrap();
        let dense = |shape: &[usize]| tenths(shape).to_row_major().unwrap();
        for (subscripts, operands, expected) in [
            ("k->", vec![dense(&[TERMS])], 0.1 * TERMS as f64),
            ("ki->i", vec![dense(&[TERMS / 10, 8])], 0.01 * TERMS as f64),
            ("ik,jk->ij", vec![dense(&[8, TERMS / 50]), dense(&[16, TERMS / 50])], 0.0002 * TERMS as f64),
        ] {
            let types: Vec<_> = operands.iter().map(|x| einjit::TensorType::new(x.dtype(), x.shape())).collect();
            let program = BackendProgram::einsum(subscripts, &types, einjit::Semiring::Sum, None).unwrap();
            let totals = compile_with(&program, &operands, &on_gpu()).unwrap().run(&operands).unwrap().remove(0);
            for total in totals.to_vec::<f32>().unwrap() {
                assert!((f64::from(total) / expected - 1.0).abs() < 1e-4, "{subscripts}: {total}");
            }
        }
    });
}

#[test]
#[ignore = "needs g++ and NVIDIA's wheels, which scripts/test provides"]
fn threads_with_many_terms_add_them_in_chunks() {
    with_stand_ins(|| {
        // Rows that repeat take no memory.
        for (shape, axis, expected) in [([4096, 33_001], 1, 33_001.0), ([1101, 132_000], 0, 1101.0)] {
            let ones = [Tensor::from_vec(vec![1_f32; shape[1]], &shape[1..]).unwrap().broadcast_to(&shape).unwrap()];
            let program = format!("input x: f32{shape:?}\ny = sum(x, axis={axis})\noutput y").parse().unwrap();
            let compiled = compile_with(&program, &ones, &on_gpu()).unwrap();
            assert!(compiled.explain(einjit::Stage::Cuda).unwrap().contains("f32 part"));
            assert_eq!(compiled.run(&ones).unwrap()[0].to_vec::<f32>().unwrap(), vec![expected; shape[1 - axis]]);
        }
    });
}

#[test]
#[ignore = "needs g++ and NVIDIA's wheels, which scripts/test provides"]
fn half_types_convert_as_the_interpreter_does() {
    with_stand_ins(|| {
        for (dtype, name) in [(DType::F16, "f16"), (DType::BF16, "bf16")] {
            let every: Vec<u8> = (0..=u16::MAX).flat_map(u16::to_ne_bytes).collect();
            // Each value, and the points on and just beside the ties between it and its neighbours.
            let text = format!(
                "input h: {name}[65536]\nwide = cast(h, 'f64')\n\
                 tie = (slice(wide, 0, -1, axis=0) + slice(wide, 1, 65536, axis=0)) / 2\n\
                 near = concat([wide, tie, tie * 1.000000000001, tie * 0.999999999999, wide * 1.0004], axis=0)\n\
                 once = cast(cast(near, '{name}'), 'f32')\nsingle = cast(cast(cast(near, 'f32'), '{name}'), 'f32')\n\
                 output once, single"
            );
            let inputs = [Tensor::from_bytes(dtype, &every, &[65536]).unwrap()];
            let [got, expected] = [on_gpu(), Options::default().backend("interpreter")].map(|options| {
                let outputs = compile_with(&text.parse().unwrap(), &inputs, &options).unwrap().run(&inputs).unwrap();
                let numbers = outputs.iter().flat_map(|output| output.to_vec::<f32>().unwrap());
                numbers.map(|x| if x.is_nan() { u32::MAX } else { x.to_bits() }).collect::<Vec<_>>()
            });
            assert_eq!(got.iter().zip(&expected).position(|(got, expected)| got != expected), None, "{name}");
        }
    });
}

#[test]
#[ignore = "needs g++ and NVIDIA's wheels, which scripts/test provides"]
fn a_deep_product_sets_its_totals_aside() {
    with_stand_ins(|| {
        let rows = |count: usize| {
            let row = Tensor::from_vec((0..4200).map(|term| (term % 3) as f32).collect(), &[4200]).unwrap();
            row.broadcast_to(&[129, count, 4200]).unwrap().to_row_major().unwrap()
        };
        // With fewer blocks, it would be cut into partial results.
        let text = "input a: f32[129, 8, 4200]\ninput b: f32[129, 16, 4200]\noutput einsum('bik,bjk->bij', a, b)";
        let inputs = [rows(8), rows(16)];
        let compiled = compile_with(&text.parse().unwrap(), &inputs, &on_gpu()).unwrap();
        assert!(compiled.explain(einjit::Stage::Cuda).unwrap().contains("f32 earlier"));
        assert_eq!(compiled.run(&inputs).unwrap()[0].to_vec::<f32>().unwrap(), vec![7000.0; 129 * 8 * 16]);
    });
}

#[test]
#[ignore = "needs g++ and NVIDIA's wheels, which scripts/test provides"]
fn chains_give_way_to_a_memory_limit() {
    with_stand_ins(|| {
        // The rows are too long for shared memory, and a chain keeps all its other arrays at once.
        let text = format!("input x: f32[260, 9000]\n{}output x", "x = softmax(x, axis=1)\n".repeat(4));
        let x = [Tensor::scalar(1_f32).broadcast_to(&[260, 9000]).unwrap().to_row_major().unwrap()];
        let compile = |options: Options| compile_with(&text.parse().unwrap(), &x, &options);
        let chained = compile(on_gpu()).unwrap().report().clone();
        let least = compile(on_gpu().memory_limit(1)).unwrap_err().least_memory_limit().unwrap();
        assert!(chained.kernels == 1 && 2 * least < chained.peak_bytes, "{least} bytes, and {chained:?}");
        assert!(compile(on_gpu().memory_limit(least)).unwrap().report().peak_bytes <= least);
    });
}

#[test]
#[ignore = "needs g++ and NVIDIA's wheels, which scripts/test provides"]
fn an_einsum_is_sliced_to_fit_a_memory_limit() {
    with_stand_ins(|| {
        // Slices of the odd axes start at addresses that vectors cannot load.
        let text = r#"
            input x: f32[22, 22, 22]
            input z: f32[21, 22, 22]
            output y = 2 * einsum("abc,gde,bdf,cef,ag->ga", x + 1, z, x, x, transpose(sum(z, axis=1), (1, 0)))
        "#;
        let program: BackendProgram = text.parse().unwrap();
        let numbers = |count: usize| (0..count).map(|i| (i * i % 13 % 3) as f32 - 1.0).collect::<Vec<_>>();
        let inputs = [
            Tensor::from_vec(numbers(10648), &[22; 3]).unwrap(),
            Tensor::from_vec(numbers(10164), &[21, 22, 22]).unwrap(),
        ];
        let run = |options: Options| {
            let compiled = compile_with(&program, &inputs, &options).unwrap();
            (compiled.run(&inputs).unwrap()[0].to_vec::<f32>().unwrap(), compiled.report().clone())
        };
        let (expected, whole) = (run(Options::default().backend("interpreter")).0, run(on_gpu()).1);
        let least =
            compile_with(&program, &inputs, &on_gpu().memory_limit(1)).unwrap_err().least_memory_limit().unwrap();
        for limit in [whole.peak_bytes - 1, (whole.peak_bytes + least) / 2, least + 512] {
            let (got, report) = run(on_gpu().memory_limit(limit));
            assert!(report.slices > 1 && report.peak_bytes <= limit, "{report:?}");
            assert_eq!(got, expected, "in {limit} bytes");
        }
    });
}
