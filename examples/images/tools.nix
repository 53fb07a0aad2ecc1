# Two lists from one file: the developer's tools, and the agent's shorter list.
#
#   nix-shell examples/images/tools.nix -A developer
#   sudo --preserve-env=NIX_PATH goldcage image build agent --nix examples/images/tools.nix#agent
{ pkgs ? import <nixpkgs> { } }:

let
  forAgent = [ pkgs.gnugrep pkgs.jq ];
  forDeveloper = forAgent ++ [ pkgs.curl pkgs.git ];
in
{
  developer = pkgs.mkShell { packages = forDeveloper; };
  agent = pkgs.buildEnv { name = "agent-tools"; paths = forAgent; };
}
