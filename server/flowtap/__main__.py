"""The `flowtap` command."""


def main() -> None:
    from flowtap.cli.app import run

    run()


if __name__ == "__main__":
    main()
