import subprocess

from tax import with_tax


def test_the_standard_rate_is_added():
    assert with_tax(1000) == 1200


def test_the_programs_of_the_images_user_are_on_the_path():
    subprocess.run(["pytest", "--version"], check=True)


def test_sudo_works_only_while_the_image_is_built():
    assert subprocess.run(["sudo", "--non-interactive", "true"]).returncode != 0
