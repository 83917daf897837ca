from llamawheel._pyinstaller import data_files

datas = data_files()
