from hcom.entry import main

main()
