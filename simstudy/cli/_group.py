"""A command group whose commands are the public modules of a package."""

import pkgutil
from importlib import import_module

import click

from simstudy.errors import unknown


class PackageGroup(click.Group):
    """Each module defines `command`, and imports its work only when called, so that `--help` is quick."""

    package: str

    def list_commands(self, ctx: click.Context) -> list[str]:
        modules = pkgutil.iter_modules(import_module(self.package).__path__)
        return [module.name for module in modules if not module.name.startswith("_")]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in self.list_commands(ctx):
            raise unknown("command", cmd_name, self.list_commands(ctx))
        return import_module(f"{self.package}.{cmd_name}").command


def group(package: str, description: str | None) -> PackageGroup:
    made = PackageGroup(help=description, context_settings={"help_option_names": ["-h", "--help"]})
    made.package = package
    return made
