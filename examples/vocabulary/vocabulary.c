// import llamawheel; llamawheel.load(); import vocabulary; vocabulary.size("model.gguf")
#include <Python.h>
#include <llama.h>

static PyObject *size(PyObject *self, PyObject *arguments) {
    const char *path;
    if (!PyArg_ParseTuple(arguments, "s", &path)) {
        return NULL;
    }
    struct llama_model_params params = llama_model_default_params();
    params.vocab_only = true;
    struct llama_model *model = llama_model_load_from_file(path, params);
    if (!model) {
        return PyErr_Format(PyExc_ValueError, "%s is not a model", path);
    }
    const long count = llama_vocab_n_tokens(llama_model_get_vocab(model));
    llama_model_free(model);
    return PyLong_FromLong(count);
}

static PyMethodDef methods[] = {{"size", size, METH_VARARGS, "Counts a model's tokens."}, {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "vocabulary", NULL, 0, methods};

PyMODINIT_FUNC PyInit_vocabulary(void) { return PyModuleDef_Init(&module); }
