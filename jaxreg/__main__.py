from jaxreg.command import main

main()
