(module
  ;; Helpers for a small WASI program, which modules.py fills in at the end.
  ;; Memory: 0 an I/O vector, 8 a count, 16 to 24 more results, 64 text, 1024 on free.
  (import "wasi_snapshot_preview1" "fd_write" (func $fd_write (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_read" (func $fd_read (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
  (import "wasi_snapshot_preview1" "args_sizes_get" (func $arg_sizes (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "args_get" (func $args (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "environ_sizes_get"
    (func $env_sizes (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "environ_get" (func $env (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "random_get" (func $random (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "poll_oneoff" (func $poll (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "path_open"
    (func $path_open (param i32 i32 i32 i32 i32 i64 i64 i32 i32) (result i32)))
  (memory (export "memory") 40)
  (data (i32.const 104) "a") (data (i32.const 112) "\n")
  (data (i32.const 120) "tried\n") (data (i32.const 128) "BROKE")

  ;; Writes it all, and gives WASI's error number.
  (func $try_write (param $fd i32) (param $at i32) (param $size i32) (result i32) (local $error i32)
    (loop $more
      (if (local.get $size) (then
        (i32.store (i32.const 0) (local.get $at)) (i32.store (i32.const 4) (local.get $size))
        (local.set $error
          (call $fd_write (local.get $fd) (i32.const 0) (i32.const 1) (i32.const 8)))
        (if (local.get $error) (then (return (local.get $error))))
        (local.set $at (i32.add (local.get $at) (i32.load (i32.const 8))))
        (local.set $size (i32.sub (local.get $size) (i32.load (i32.const 8))))
        (br $more))))
    (i32.const 0))
  (func $write (param i32 i32 i32)
    (drop (call $try_write (local.get 0) (local.get 1) (local.get 2))))
  (func $length (param $at i32) (result i32) (local $size i32)
    (loop $more (if (i32.load8_u (i32.add (local.get $at) (local.get $size))) (then
      (local.set $size (i32.add (local.get $size) (i32.const 1))) (br $more))))
    (local.get $size))
  ;; Writes the strings from the `first` to the last of the table at 1024, a line each.
  (func $lines (param $fd i32) (param $first i32) (local $at i32)
    (loop $more (if (i32.lt_u (local.get $first) (i32.load (i32.const 16))) (then
      (local.set $at (i32.load offset=1024 (i32.mul (local.get $first) (i32.const 4))))
      (call $write (local.get $fd) (local.get $at) (call $length (local.get $at)))
      (call $write (local.get $fd) (i32.const 112) (i32.const 1))
      (local.set $first (i32.add (local.get $first) (i32.const 1))) (br $more)))))
  (func $load_args
    (drop (call $arg_sizes (i32.const 16) (i32.const 20)))
    (drop (call $args (i32.const 1024) (i32.const 65536))))
  (func $pipe (param $from i32) (param $to i32)
    (loop $more
      (i32.store (i32.const 0) (i32.const 131072)) (i32.store (i32.const 4) (i32.const 65536))
      (if (call $fd_read (local.get $from) (i32.const 0) (i32.const 1) (i32.const 8))
        (then (call $exit (i32.const 1))))
      (if (i32.load (i32.const 8)) (then
        (call $write (local.get $to) (i32.const 131072) (i32.load (i32.const 8))) (br $more)))))
  ;; Opens a name in the working directory to read, or to write, or else exits 1.
  (func $open (param $name i32) (param $write i32) (result i32)
    (if (call $path_open (i32.const 3) (i32.const 1) (local.get $name)
          (call $length (local.get $name)) (select (i32.const 9) (i32.const 0) (local.get $write))
          (select (i64.const 64) (i64.const 2) (local.get $write)) (i64.const 0) (i32.const 0)
          (i32.const 24))
      (then (call $exit (i32.const 1))))
    (i32.load (i32.const 24)))
  (func $sleep (param $nanoseconds i64)
    (i32.store (i32.const 2064) (i32.const 1)) (i64.store (i32.const 2072) (local.get $nanoseconds))
    (drop (call $poll (i32.const 2048) (i32.const 4096) (i32.const 1) (i32.const 8))))
  (func (export "_start") (local $count i32) (local $fd i32) BODY)
  MORE)
