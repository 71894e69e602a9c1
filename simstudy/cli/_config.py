"""Hydra's options for finding a design, which the commands that take a design share."""

import click

config_dir_option = click.option(
    "--config-dir", "-cd", metavar="FOLDER", help="A folder of your own designs and config groups."
)
config_name_option = click.option(
    "--config-name", "-cn", metavar="NAME", help="The design NAME.yaml in that folder, or in this one."
)
