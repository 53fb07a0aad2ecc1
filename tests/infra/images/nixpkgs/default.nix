# Stands in for nixpkgs. A package is one of the host's programs, with its libraries, patched to
# need nothing outside its own store path. It has only what examples/images/tools.nix uses.
{ }:

let
  make = name: script: attributes: derivation ({
    inherit name;
    system = builtins.currentSystem;
    builder = "/bin/sh";
    args = [ "-ec" script ];
    PATH = "/usr/bin:/bin";
  } // attributes);

  fromHost = name: make name ''
    mkdir -p $out/bin $out/lib
    cp /usr/bin/$name $out/bin
    cp -L $(ldd /usr/bin/$name | grep -o '/[^ ]*') $out/lib
    patchelf --set-interpreter $out/lib/ld-*.so* --force-rpath --set-rpath $out/lib $out/bin/$name
  '' { };

  placeholder = name: make name "mkdir -p $out/bin; echo $name only > $out/bin/$name" { };

  buildEnv = { name, paths }: make name ''
    mkdir -p $out/bin
    for path in $paths; do ln -s $path/bin/* $out/bin; done
  '' { inherit paths; };
in
{
  inherit buildEnv;
  mkShell = { packages }: buildEnv { name = "shell"; paths = packages; };
  gnugrep = fromHost "grep";
  jq = placeholder "jq";
  curl = placeholder "curl";
  git = placeholder "git";
}
